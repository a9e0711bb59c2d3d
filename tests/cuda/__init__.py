"""A mock of NVIDIA's libraries, on which torch's real CUDA build runs without a GPU.

    python -m tests.cuda [--no-values] -m tts_ds train flow-tiny data.path=SHARDS run.dir=RUN
    python -m tests.cuda [--no-values] SCRIPT.py ...

It claims to be one H100. Device memory is host memory, and a kernel launch only checks its grid and is counted. So all
the host's code is real: the checks of devices and dtypes, the choice of kernels, the caching allocator, autograd's
device thread, DeepSpeed's CUDA accelerator, and Inductor and Triton down to machine code.

By default each operator is also computed by its CPU kernel into the same memory, so runs train, save and speak, and a
CUDA graph replays its operators on the addresses that it captured. Compiled code gives no values. With --no-values
nothing is computed or touched, and all that the host reads is zero: that is for counting and timing at full size.

NCCL is replaced by gloo. Races between streams, faults in kernels and a GPU's time are out of its reach. A run on it is
no GPU run, and its times are those of the host.
"""

import os

# Set in every process that has the mock loaded, to "values" or "no-values".
VARIABLE = "TTS_DS_MOCK_CUDA"


def is_on_the_mock() -> bool:
    """Return whether this process runs on the mock."""
    return VARIABLE in os.environ
