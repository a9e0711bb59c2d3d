"""Counter-based hashing: random numbers that follow from their coordinates, with no state to save."""

import hashlib

import numpy as np
from numpy.typing import NDArray

# The constants of SplitMix64 (Steele, Lea and Flood, 2014).
GOLDEN = 0x9E3779B97F4A7C15
MIX_STEPS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))


def key_of(*coordinates: int | str) -> int:
    """Return a 64-bit key for a tuple such as (seed, "order", epoch)."""
    text = "\0".join(str(coordinate) for coordinate in coordinates)
    return int.from_bytes(hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest(), "little")


def hashed(key: int, counters: NDArray[np.integer]) -> NDArray[np.uint64]:
    """Return 64 well-mixed bits for each counter. Unlike NumPy's samplers, they cannot change with its version."""
    bits = counters.astype(np.uint64) * np.uint64(GOLDEN) + np.uint64(key)
    for shift, factor in MIX_STEPS:
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits


def uniform(key: int, counters: NDArray[np.integer]) -> NDArray[np.float64]:
    """Return a random number in [0, 1) for each counter."""
    return (hashed(key, counters) >> np.uint64(11)) * 2.0**-53


def permutation(key: int, size: int) -> NDArray[np.intp]:
    """Return a random order of the numbers below `size`, which follows from the key alone."""
    return np.argsort(hashed(key, np.arange(size)))
