"""Checks that this machine's devices and backend can train, and that the planned devices have the run's precision."""

import torch
import torch.distributed as dist

from tts_ds.doctor.estimate.hardware import Hardware
from tts_ds.doctor.results import Findings, counted, size_text
from tts_ds.train.metrics.banner import hardware_warnings


def check_devices(findings: Findings, here: Hardware, target: Hardware, precision: str) -> None:
    """Describe this machine's devices, and check that the planned ones can train in `precision`."""
    memory = f"{size_text((here.host_bytes or 0) * here.ranks / 1e9)} of host memory free"
    findings.checks["devices"] = (
        f"{here if here.gpu else 'no GPU'}, {counted(torch.get_num_threads(), 'thread')}, {memory}"
    )
    if target.gpu and not (torch.version.cuda or torch.version.hip):
        findings.warn("devices", "This build of torch cannot use a GPU. Install a CUDA build where the run trains.")
    if precision != "auto" and precision not in target.formats:
        if target.precision(precision) == precision:
            findings.warn("devices", f"This CPU emulates {precision}, which is slow. Set train.precision=auto.")
        else:
            lacking = target.gpu.name if target.gpu else "a CPU"
            findings.problem("devices", f"train.precision is {precision}, which {lacking} lacks. Set it to auto.")


def check_backend(findings: Findings, here: Hardware) -> None:
    """Check that torch has the libraries through which ranks communicate: gloo, and NCCL for GPUs."""
    if not (dist.is_available() and dist.is_gloo_available()):
        findings.problem("backend", "This build of torch lacks gloo, which every run needs. Install an official one.")
        return
    backend = "nccl" if here.gpu and dist.is_nccl_available() else "gloo"
    findings.checks["backend"] = backend
    # The number of ranks is not known here, so it is set too high for any warning about idle GPUs.
    gpus = torch.cuda.device_count() if here.gpu else 0
    for warning in hardware_warnings({"this machine": 2**31}, {"this machine": gpus}, backend):
        findings.warn("backend", warning)
