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

import contextlib
import os
import runpy
import sys
from pathlib import Path

from tests.cuda import library
from tests.cuda.library import VARIABLE, is_on_the_mock


def restart_with_the_mock(mode: str) -> None:
    """Replace this process by one that loads the mock ahead of NVIDIA's own libraries."""
    folder = library.built()
    kernels = folder / "kernels"
    kernels.mkdir(exist_ok=True)
    variables = {
        VARIABLE: mode,
        "LD_PRELOAD": str(folder / library.NAME),
        "TRITON_LIBCUDA_PATH": str(folder),
        "CUDA_VISIBLE_DEVICES": "0",
        "CUDA_CACHE_DISABLE": "1",
        # Expandable segments need the driver's virtual memory, which is not mocked.
        "PYTORCH_ALLOC_CONF": "expandable_segments:False",
        # Inductor's pool of compiling processes does not start on the mock.
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        # Caches of its own, as the mock's timings must never tune a real run.
        "TRITON_CACHE_DIR": str(folder / "triton"),
        "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
        "PYTORCH_KERNEL_CACHE_PATH": str(kernels),
    }
    os.execve(sys.executable, sys.orig_argv, os.environ | variables)


def prepared_torch() -> contextlib.AbstractContextManager:
    """Fit torch to the mock, and return the context in which operators give values, if they are to."""
    import torch

    # NVML is not mocked, and -1 makes torch ask the runtime instead.
    torch.cuda._device_count_nvml = lambda: -1
    torch.distributed.is_nccl_available = lambda: False
    if os.environ[VARIABLE] == "values":
        from tests.cuda import values

        return values.installed()

    from tts_ds.train.metrics.meter import Meter

    library.moves_no_memory()
    # The meter would divide by the zeros that it reads from the device.
    metrics = Meter.metrics
    Meter.metrics = staticmethod(lambda totals: metrics([1.0] * len(totals)))
    return contextlib.nullcontext()


def main() -> None:
    arguments, mode = sys.argv[1:], "values"
    if arguments[:1] == ["--no-values"]:
        arguments, mode = arguments[1:], "no-values"
    if not is_on_the_mock():
        restart_with_the_mock(mode)
    with prepared_torch():
        if arguments[0] == "-m":
            sys.argv = arguments[1:]
            runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
        else:
            sys.argv = arguments
            sys.path.insert(0, str(Path(arguments[0]).resolve().parent))
            runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    main()
