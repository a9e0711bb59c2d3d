"""Describes this machine, and the hardware that a run is planned for."""

import math
import re
from dataclasses import dataclass, replace

import psutil
import torch

from tts_ds.distributed.devices import gpu_count
from tts_ds.doctor.results import counted
from tts_ds.errors import UserError, suggest
from tts_ds.train.engine.precision import native_formats
from tts_ds.utils.cgroups import memory_limit
from tts_ds.utils.gpus import GPU_KINDS, kinds_of, known_teraflops

# A name that leaves the size open stands for the smaller.
_SHORT_NAMES = {"A100": "A100-40GB", "V100": "V100-16GB"}
# GPU memory that is set aside for the CUDA context and NCCL, which torch does not count.
GPU_RESERVE_BYTES = 1.5e9
_MOST_GPUS, _GPUS_A_NODE = 16_384, 8


@dataclass(frozen=True)
class Gpu:
    """A GPU's name, its memory, and the number formats that it computes natively."""

    name: str
    memory_bytes: float
    formats: tuple[str, ...]

    @property
    def has_nvlink(self) -> bool:
        return bool(re.search(r"[ABHV][12]00", self.name)) and "pcie" not in self.name.lower()

    def teraflops(self, precision: str) -> float | None:
        return known_teraflops(self.name, precision)


@dataclass(frozen=True)
class Hardware:
    """The ranks of a job, with the GPU, the host memory and the links that they have."""

    ranks: int
    gpu: Gpu | None
    # The host memory that falls to each rank, where it is known.
    host_bytes: float | None = None
    nodes: int = 1
    # The speed of one node's network, if the user has given it.
    network_gigabits: float | None = None
    # The speed at which the whole job can read its storage, if the user has given it.
    storage_gigabits: float | None = None

    @property
    def room_bytes(self) -> float:
        """The memory that one rank can train in: its GPU's, or else its share of the host's."""
        return self.gpu.memory_bytes - GPU_RESERVE_BYTES if self.gpu else self.host_bytes or 0

    @property
    def formats(self) -> tuple[str, ...]:
        return self.gpu.formats if self.gpu else tuple(native_formats(torch.device("cpu")))

    def precision(self, wanted: str) -> str:
        """Return the precision that `train.precision` gives here, or the best one if this hardware lacks it."""
        if wanted in self.formats or (wanted == "bf16" and not self.gpu):
            return wanted
        return next(name for name in ("bf16", "fp16", "fp32") if name in self.formats)

    def __str__(self) -> str:
        if self.gpu:
            nodes = f" on {self.nodes} nodes" if self.nodes > 1 else ""
            return f"{self.ranks} x {self.gpu.name} ({self.gpu.memory_bytes / 1e9:.0f} GB){nodes}"
        return f"{counted(self.ranks, 'rank')} on " + (f"{self.nodes} CPUs like this" if self.nodes > 1 else "this CPU")


def this_machine(ranks: int | None, most_ranks: int | None = None, device: str = "auto") -> Hardware:
    """Describe this machine, with one rank for each GPU unless `ranks` is given. It creates no CUDA context."""
    count = gpu_count(device)
    if ranks is not None and ranks < 1:
        raise UserError(f"--nproc is {ranks}. Set it to 1 or more.")
    if ranks and 0 < count < ranks:
        raise UserError(
            f"--nproc is {ranks}, and this machine shows {counted(count, 'GPU')}. Plan for more with --gpus."
        )
    ranks = ranks or max(1, min(count, most_ranks or count))
    smallest = min(map(_local_gpu, range(min(ranks, count))), key=lambda gpu: gpu.memory_bytes, default=None)
    return Hardware(ranks, smallest, min(psutil.virtual_memory().available, memory_limit()) / ranks)


def planned(here: Hardware, gpus: int | None, kind: str | None, gigabytes: float | None) -> Hardware:
    """Return the hardware that the GPU flags describe. What they leave open is taken from this machine."""
    if gpus is not None and not 1 <= gpus <= _MOST_GPUS:
        raise UserError(f"--gpus is {gpus}. Give a number from 1 to {_MOST_GPUS:,}.")
    if gigabytes is not None and not 2 <= gigabytes <= 10_000:
        raise UserError(f"--gpu-gigabytes is {gigabytes:g}. Give the memory of one GPU, from 2 to 10,000.")
    if kind is None and gigabytes is None:
        if gpus and not here.gpu:
            raise UserError("This machine has no GPU, so --gpus needs their kind too. Add, for example, --gpu H100.")
        return here if gpus in (None, here.ranks) else Hardware(gpus or 1, here.gpu)
    return Hardware(gpus or (here.ranks if here.gpu else 1), _named_gpu(kind or "GPU", gigabytes))


def connected(
    target: Hardware, has_gpu_count: bool, nodes: int | None, network: float | None, storage: float | None
) -> Hardware:
    """Return the hardware spread over nodes, with the speeds of its network and storage.

    If the user gave no number of GPUs, `target` describes one node, and the job has `nodes` of them.
    """
    for flag, gigabits in (("--network-gbits", network), ("--storage-gbits", storage)):
        if gigabits is not None and not 1e-4 <= gigabits <= 1e6:
            raise UserError(f"{flag} is {gigabits:g}. Give gigabits a second, from 0.0001 to 1,000,000.")
    if nodes is None:
        nodes = math.ceil(target.ranks / _GPUS_A_NODE) if has_gpu_count else 1
    most = target.ranks if has_gpu_count else _MOST_GPUS // target.ranks
    if not 1 <= nodes <= most:
        raise UserError(f"--nodes is {nodes}. Give a number from 1 to {most:,}.")
    if network and nodes == 1:
        raise UserError("--network-gbits is given, and the plan is for one node. Add --nodes N.")
    ranks = target.ranks * (1 if has_gpu_count else nodes)
    return replace(target, ranks=ranks, nodes=nodes, network_gigabits=network, storage_gigabits=storage)


def _local_gpu(number: int) -> Gpu:
    properties = torch.cuda.get_device_properties(number)
    return Gpu(properties.name, properties.total_memory, tuple(native_formats(torch.device("cuda", number))))


def _named_gpu(kind: str, gigabytes: float | None) -> Gpu:
    """Return the GPU that the user named. A kind that is not listed needs its memory to be given."""
    known = {_plain(name): name for name in GPU_KINDS} | {_plain(short): name for short, name in _SHORT_NAMES.items()}
    known |= {_plain(f"{name}-{sheet.gigabytes}GB"): name for name, sheet in GPU_KINDS.items()}
    # nvidia-smi's name counts too, if the memory that it states is its kind's.
    stated = re.search(r"(\d+) ?GB", kind)
    fitting = [name for name in kinds_of(kind) if stated and int(stated[1]) == GPU_KINDS[name].gigabytes]
    if name := known.get(_plain(kind)) or next(iter(fitting), None):
        formats = tuple(precision for precision in ("fp32", "fp16", "bf16") if known_teraflops(name, precision))
        return Gpu(name, (gigabytes or GPU_KINDS[name].gigabytes) * 1e9, formats)
    if gigabytes is None:
        raise UserError(f"--gpu is {kind!r}. {suggest(kind.upper(), GPU_KINDS)} For another kind, add --gpu-gigabytes.")
    return Gpu(kind, gigabytes * 1e9, ("fp32", "fp16", "bf16"))


def _plain(name: str) -> str:
    """Reduce a GPU's name to lower-case letters and digits, without its brand."""
    return re.sub(r"nvidia|geforce|tesla|[\W_]", "", name.lower())
