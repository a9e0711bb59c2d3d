"""The C library's heap, which keeps freed tensors of up to 32 MB for itself."""

import ctypes


def return_freed_memory() -> None:
    """Worth its time before one large allocation, which cannot use the gaps that many small ones have left."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
