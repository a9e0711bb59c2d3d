"""Builds libcuda.c, and reads its counters."""

import ctypes
import hashlib
import importlib.util
import os
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from filelock import FileLock

# Set in every process that has the mock loaded, to "values" or "no-values".
VARIABLE = "TTS_DS_MOCK_CUDA"
NAME = "libcuda.so.1"
SOURCE = Path(__file__).with_name("libcuda.c")
# What makes the driver queue work, and so costs the host a few microseconds on a real machine.
DRIVER_CALLS = ("launches", "products", "convolutions", "transforms", "copies", "replays")
COUNTERS = (*DRIVER_CALLS, "waits", "plans", "captures")

_TORCH_LIBRARIES = ("torch_cuda", "c10_cuda", "torch_python", "caffe2_nvrtc")
_NVIDIA_SYMBOL = re.compile(r" [Uw] ((?:__cuda|cuda[A-Z]|cublas|cufft|cudnn|cu(?!File)[A-Z])\w+)")
# Triton and torch look these up by name, so no library lists them as missing.
_LOOKED_UP = {
    *("cuInit", "cuCtxGetLimit", "cuCtxSetLimit", "cuCtxSetCurrent", "cuFuncSetAttribute", "cuFuncSetCacheConfig"),
    *("cuModuleUnload", "cuPointerGetAttributes"),
}
# NVIDIA's own versions of these work without a GPU.
_LEFT_REAL = {
    "cudnnGetVersion",
    "cudnnGetProperty",
    "cudnnGetCudartVersion",
    "cudnnGetErrorString",
    "cublasLtGetVersion",
}
_PRODUCT = re.compile(r"cublas(.?[gG]em[mv]|LtMatmul$|.?[dD]ot)")


def is_on_the_mock() -> bool:
    """Return whether this process runs on the mock."""
    return VARIABLE in os.environ


def missing_tools() -> str | None:
    """Return what this machine lacks to run the mock, if anything."""
    for program in ("gcc", "nm"):
        if not shutil.which(program):
            return program
    if not importlib.util.find_spec("triton") or not (_package("torch") / "lib" / "libtorch_cuda.so").exists():
        return "the CUDA builds of torch and Triton"
    return None


def built() -> Path:
    """Return a folder that holds the library, and build it first if this source and torch have none yet."""
    recipe = SOURCE.read_bytes() + Path(__file__).read_bytes() + bytes(_package("torch"))
    folder = Path(tempfile.gettempdir()) / f"tts-ds-mock-cuda-{hashlib.sha256(recipe).hexdigest()[:12]}"
    folder.mkdir(exist_ok=True)
    link = folder / "libcuda.so"
    with FileLock(folder / "lock"):
        if not link.exists():
            (folder / "whole.c").write_text(SOURCE.read_text() + _generated_functions())
            nvidia = _package("torch").parent / "nvidia"
            headers = [*nvidia.glob("cu*/include"), _package("triton") / "backends/nvidia/include"]
            flags = ["-O1", "-w", "-shared", "-fPIC", f"-Wl,-soname,{NAME}", *(f"-I{path}" for path in headers)]
            subprocess.run(["gcc", *flags, "whole.c", "-o", NAME], cwd=folder, check=True)
            link.symlink_to(NAME)
    return folder


def counters() -> Counter[str]:
    """Return how often this process has asked for each kind of work so far."""
    return Counter({name: count(name) for name in COUNTERS})


def count(name: str) -> int:
    return ctypes.c_long.in_dll(_loaded(), name).value


def moves_no_memory() -> None:
    """Make copies touch nothing, so that a model of any size takes next to no memory."""
    ctypes.c_int.in_dll(_loaded(), "has_values").value = 0


@contextmanager
def device_memory_untouched() -> Iterator[None]:
    """Keep this thread's copies and fills within the device from happening, as the CPU's kernel will follow."""
    _loaded().leave_device_memory(1)
    try:
        yield
    finally:
        _loaded().leave_device_memory(0)


@cache
def _loaded() -> ctypes.CDLL:
    return ctypes.CDLL(NAME)


def _package(name: str) -> Path:
    return Path(importlib.util.find_spec(name).origin).parent


def _generated_functions() -> str:
    """Return C for every NVIDIA function that torch imports and libcuda.c lacks. Each just succeeds."""
    libraries = [_package("torch") / "lib" / f"lib{name}.so" for name in _TORCH_LIBRARIES]
    listing = subprocess.check_output(["nm", "-D", "--undefined-only", *libraries], text=True)
    written = set(re.findall(r"(\w+)[(,]", SOURCE.read_text()))
    lines = []
    for name in sorted((set(_NVIDIA_SYMBOL.findall(listing)) | _LOOKED_UP) - _LEFT_REAL - written):
        if _PRODUCT.match(name):
            lines.append(f"COUNTS({name}, products)")
        elif "Create" in name and not name.startswith(("cuLink", "cudaGraph", "cudaUser")):
            lines.append(f"GIVES({name}, Handle, new_handle())")
        else:
            lines.append(f"int {name}() {{ return SUCCESS; }}")
    return "\n".join(lines) + "\n"
