"""Hashes and a random generator that give the same values on every machine."""

import numpy as np
import pyarrow as pa

from yeanay_udfs.native.jit import inline, kernel
from yeanay_udfs.runtime.arrays import Array

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@inline
def mix(value: np.uint64) -> np.uint64:
    """SplitMix64's finaliser."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@inline
def draw(state: np.uint64, bound: int) -> tuple[np.uint64, int]:
    """The generator's next state, and a whole number below `bound` (at most 2**32)."""
    state += _GOLDEN
    scaled = (mix(state) >> np.uint64(32)) * np.uint64(bound)
    return state, np.int64(scaled >> np.uint64(32))  # type: ignore[return-value]


@inline
def to_unit(value: np.uint64) -> float:
    return float(value >> np.uint64(11)) / 2.0**53


@inline
def uniform(state: np.uint64) -> tuple[np.uint64, float]:
    """The generator's next state, and a number from 0 to below 1."""
    state += _GOLDEN
    return state, to_unit(mix(state))


def stream(*keys: int) -> np.uint64:
    """A generator state for keys such as (seed, round, block), so that a retried task draws the same numbers."""
    return np.uint64(np.random.SeedSequence(keys).generate_state(1, np.uint64)[0])


@kernel
def _hash_text(offsets: Array, text: Array) -> Array:
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for row in range(len(hashes)):
        value = _GOLDEN
        for position in range(offsets[row], offsets[row + 1]):
            value = mix(value + np.uint64(text[position]))
        hashes[row] = value
    return hashes


def hash_ids(ids: pa.LargeStringArray) -> Array:
    _, offsets, text = ids.buffers()
    return _hash_text(
        np.frombuffer(offsets, np.int64)[ids.offset : ids.offset + len(ids) + 1].copy(),
        np.frombuffer(text or b"", np.uint8).copy(),
    )
