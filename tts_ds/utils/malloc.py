"""Tunes the C library's heap, which can keep the memory of freed tensors of up to 32 MB."""

import ctypes

# Options of glibc's `mallopt`.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Make the heap keep freed memory. Otherwise each update pays again for every page of its activations."""
    if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
        set_option(_MMAP_THRESHOLD, 32 << 20)
        set_option(_TRIM_THRESHOLD, 2**31 - 1)


def keep_no_freed_memory() -> None:
    """Make the heap give freed memory back. Among large tensors, its gaps otherwise grow to gigabytes."""
    if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
        set_option(_MMAP_THRESHOLD, 512 << 10)
        set_option(_TRIM_THRESHOLD, 32 << 20)


def return_freed_memory() -> None:
    """Give the heap's free memory back now. This pays before a large allocation, which cannot use small gaps."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
