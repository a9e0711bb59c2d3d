"""Chooses the device that a process computes on. A GPU that torch cannot use is an error, and is not skipped."""

import os
import platform
import warnings
from pathlib import Path

import torch

from tts_ds.distributed.cores import allowed_cores, share_cores
from tts_ds.distributed.env import DistributedEnv, ranks_on_this_node
from tts_ds.errors import ExplainedError, UserError
from tts_ds.utils.torch_private import set_allocator

ASK_FOR_CPU = "To use the CPU, add cluster.device=cpu (for a command without a recipe: --device cpu)."
# Files that show that NVIDIA's driver is installed, even if torch cannot use it. The second is WSL's.
DRIVER_FILES = (Path("/dev/nvidiactl"), Path("/usr/lib/wsl/lib/libcuda.so.1"))
# NVIDIA's oldest driver for each major version of CUDA.
_OLDEST_DRIVER = {"12": 525, "13": 580}
_ALLOCATOR_VARIABLES = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF")


def gpu_count(wanted: str = "auto") -> int:
    """Return the number of GPUs to use for a value of `cluster.device`, without creating a CUDA context."""
    if wanted == "cpu" or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return 0
    # torch would warn on every rank, and the error below says the same once.
    with warnings.catch_warnings(action="ignore"):
        if torch.cuda.is_available():
            return torch.cuda.device_count()
        if any(path.exists() for path in DRIVER_FILES):
            raise UserError(f"This machine has a GPU that torch cannot use. {_why_unusable()} {ASK_FOR_CPU}")
    return 0


def hide_gpus() -> None:
    """Hide the GPUs from libraries that look for one by themselves, in this process and in those that it starts."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


def claim_device(wanted: str, local_rank: int) -> torch.device:
    """Choose this rank's GPU or the CPU, and check that torch can compute on it."""
    if wanted == "cpu":
        hide_gpus()
    if not (count := gpu_count(wanted)):
        return torch.device("cpu")
    device = torch.device("cuda", gpu_of(local_rank, count))
    use_expandable_segments()
    # Other libraries' models, such as Whisper, would have cuDNN plan their attention anew for each shape.
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        torch.cuda.set_device(device)
        torch.ones(1, device=device).item()
    except RuntimeError as error:
        problem = f"torch {torch.__version__} cannot compute on GPU {device.index} ({_first_line(error)})."
        if "no kernel image" in str(error):
            raise UserError(f"{problem} Install a build of torch for this kind of GPU. {ASK_FOR_CPU}") from error
        # This is no mistake of the user's, and the GPU may be free when a launch script starts the job again.
        raise ExplainedError(f"{problem} See with nvidia-smi whether it is sound, and who else uses it.") from error
    return device


def claim_alone(wanted: str) -> torch.device:
    """Choose the device and the number of threads for a rank that never communicates with the others."""
    device = claim_device(wanted, DistributedEnv.of_this_process().local_rank)
    # The results of such a rank are stored. With TF32, convolutions would give other codes and scores than on a CPU.
    torch.backends.cudnn.allow_tf32 = False
    share_cores(cores := allowed_cores(), [cores] * ranks_on_this_node())
    return device


def gpu_of(local_rank: int, count: int) -> int:
    """Return the index of a rank's GPU. It is 0 if the rank sees only one, as under Slurm's --gpus-per-task=1."""
    if count > 1 and local_rank >= count:
        raise UserError(
            f"Local rank {local_rank} has no GPU: this node shows {count}. "
            "Start one rank for each GPU, or check CUDA_VISIBLE_DEVICES."
        )
    return local_rank if count > 1 else 0


def use_expandable_segments() -> None:
    """Let CUDA's allocator grow its segments, unless the user has configured it.

    Batches of many sizes would fragment fixed segments. WSL is left out, as many of its drivers fail on growing ones.
    """
    if not any(name in os.environ for name in _ALLOCATOR_VARIABLES) and "microsoft" not in platform.release().lower():
        set_allocator("expandable_segments:True")


def _why_unusable() -> str:
    """Return why torch cannot use this machine's GPU, and what to do about it."""
    if not torch.version.cuda:
        return f"torch {torch.__version__} was built without CUDA. Install a CUDA build."
    try:
        torch.cuda.init()
        cause = "it finds no device"
    except RuntimeError as error:
        cause = _first_line(error)
    oldest = _OLDEST_DRIVER.get(torch.version.cuda.partition(".")[0])
    driver = f"NVIDIA's driver {oldest} or later" if oldest else "a driver for that version"
    return (
        f"CUDA does not start ({cause}). torch {torch.__version__} is built for CUDA {torch.version.cuda}, which needs "
        f"{driver}: if nvidia-smi shows an older one, update it or install a torch for an older CUDA. "
        "Otherwise check CUDA_VISIBLE_DEVICES, and that the job or the container was given a GPU."
    )


def _first_line(error: Exception) -> str:
    # The rest of torch's message is general advice and two web addresses.
    return str(error).strip().partition("\n")[0].partition(" Please ")[0].rstrip(".")
