"""Named random streams. Changing how one is used leaves the others as they were."""

import hashlib

import numpy as np


def stream_seed(seed: int, name: str, index: int = 0) -> int:
    return int.from_bytes(hashlib.blake2b(f"{seed}/{name}/{index}".encode(), digest_size=8).digest()) >> 1


def stream(seed: int, name: str, index: int = 0) -> np.random.Generator:
    return np.random.default_rng(stream_seed(seed, name, index))


def scramble(keys: np.ndarray) -> np.ndarray:
    """SplitMix64's mixing function, on uint64."""
    keys = keys + np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


def uniform(keys: np.ndarray, name: str) -> np.ndarray:
    """One number in [0, 1) for each key. A token's draw depends on its key, not on where it stands."""
    return (scramble(keys ^ np.uint64(stream_seed(0, name))) >> np.uint64(11)) * 2.0**-53
