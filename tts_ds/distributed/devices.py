"""Which device a process computes on. A GPU that torch cannot use is never passed over in silence."""

import os
import platform
import warnings
from pathlib import Path

import torch

from tts_ds.distributed.cores import allowed_cores, share_cores
from tts_ds.distributed.env import DistributedEnv, ranks_on_this_node
from tts_ds.errors import ExplainedError, UserError
from tts_ds.utils.torch_private import set_allocator

ASK_FOR_CPU = "To use the CPU, add cluster.device=cpu (for eval, audit and demo: --device cpu)."
# What NVIDIA's driver shows of itself, whether or not torch can talk to it. The second is WSL's.
DRIVER_FILES = (Path("/dev/nvidiactl"), Path("/usr/lib/wsl/lib/libcuda.so.1"))
# NVIDIA's oldest driver for each major version of CUDA.
_OLDEST_DRIVER = {"12": 525, "13": 580}
_ALLOCATOR_VARIABLES = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF")


def gpu_count(wanted: str = "auto") -> int:
    """The GPUs to use, given `cluster.device`. No CUDA context is made."""
    if wanted == "cpu" or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return 0
    # Every rank would warn of what the refusal says once.
    with warnings.catch_warnings(action="ignore"):
        if torch.cuda.is_available():
            return torch.cuda.device_count()
        if any(path.exists() for path in DRIVER_FILES):
            raise UserError(f"This machine has a GPU that torch cannot use. {_why_unusable()} {ASK_FOR_CPU}")
    return 0


def hide_gpus() -> None:
    """From the libraries that look for one by themselves, here and in the processes that this one starts."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


def claim_device(wanted: str, local_rank: int) -> torch.device:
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
        # It may be free at the next start.
        raise ExplainedError(f"{problem} See with nvidia-smi whether it is sound, and who else uses it.") from error
    return device


def claim_alone(wanted: str) -> torch.device:
    """The device and the share of cores of a rank that never meets the others."""
    device = claim_device(wanted, DistributedEnv.of_this_process().local_rank)
    # Its results are stored. With TF32, convolutions would give other codes and scores than on a CPU.
    torch.backends.cudnn.allow_tf32 = False
    share_cores(cores := allowed_cores(), [cores] * ranks_on_this_node())
    return device


def gpu_of(local_rank: int, count: int) -> int:
    """A launcher may show each rank its own GPU alone, as Slurm does with --gpus-per-task=1."""
    if count > 1 and local_rank >= count:
        raise UserError(
            f"Local rank {local_rank} has no GPU: this node shows {count}. "
            "Start one rank for each GPU, or check CUDA_VISIBLE_DEVICES."
        )
    return local_rank if count > 1 else 0


def use_expandable_segments() -> None:
    """Batches of many sizes leave fixed segments in fragments. Many of WSL's drivers fail on growing ones."""
    if not any(name in os.environ for name in _ALLOCATOR_VARIABLES) and "microsoft" not in platform.release().lower():
        set_allocator("expandable_segments:True")


def _why_unusable() -> str:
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
    # torch goes on with advice of its own, and two addresses.
    return str(error).strip().partition("\n")[0].partition(" Please ")[0].rstrip(".")
