"""Compiled draws for the synthetic sources. A row depends on (seed, step, purpose) alone.

One Philox block starts each row, from a counter group that no learner reaches. The row's further
words come from SplitMix64, at a tenth of the cost. A kernel fills ``x[i]`` for each i in ``which``.
"""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from numba import int64, uint64

from torchbudget.engines.host import Array, helper, inlined, kernel, philox

_LAST_GROUP = 0xFFFFFFFF
_CELLS_WORTH_THREADS = 100_000

# The ziggurat of Marsaglia and Tsang (2000): layers of equal area under exp(-x² / 2).
_LAYERS = 256
_TAIL_START = 3.6541528853610088


def _layer_widths() -> np.ndarray:
    height = math.exp(-(_TAIL_START**2) / 2)
    area = _TAIL_START * height + math.sqrt(math.pi / 2) * math.erfc(_TAIL_START / math.sqrt(2))
    widths = [area / height, _TAIL_START]
    while len(widths) < _LAYERS:
        height += area / widths[-1]
        widths.append(math.sqrt(-2 * math.log(height)))
    return np.array([*widths, 0.0])


_WIDTH = _layer_widths()
_HEIGHT = np.exp(-(_WIDTH**2) / 2)


def fill(function: Any, seeds: Sequence[int], start: int, purpose: int, *arrays: Any) -> None:
    """Run a kernel for every seed, on torch's number of threads."""
    arguments = (np.array(seeds, np.int64), start, _LAST_GROUP - purpose, *arrays)
    which = np.arange(len(seeds))
    n_threads = min(torch.get_num_threads(), len(seeds))
    if n_threads < 2 or arrays[0].size < _CELLS_WORTH_THREADS:
        function(which, *arguments)
        return
    with ThreadPoolExecutor(n_threads) as pool:
        list(pool.map(lambda part: function(part, *arguments), np.array_split(which, n_threads)))


@inlined
def _row_state(seed: int, step: int, group: int) -> int:
    low, high, _, _ = philox(seed, step, group)
    return uint64(low) | (uint64(high) << uint64(32))


@inlined
def _word(state: int) -> tuple[int, int]:
    state += uint64(0x9E3779B97F4A7C15)
    word = (state ^ (state >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> uint64(27))) * uint64(0x94D049BB133111EB)
    return state, word ^ (word >> uint64(31))


@inlined
def _uniform(state: int) -> tuple[int, float]:
    state, word = _word(state)
    return state, (int64(word >> uint64(12)) + 0.5) * 2.0**-52


@helper
def _normal_tail(state: int) -> tuple[int, float]:
    while True:
        state, first = _uniform(state)
        state, second = _uniform(state)
        excess = -math.log(first) / _TAIL_START
        if -2 * math.log(second) > excess * excess:
            return state, _TAIL_START + excess


@inlined
def _normal(state: int) -> tuple[int, float]:
    while True:
        state, word = _word(state)
        layer = int64(word & uint64(_LAYERS - 1))
        value = (int64(word) >> 11) * 2.0**-52 * _WIDTH[layer]
        if abs(value) < _WIDTH[layer + 1]:
            return state, value
        if layer == 0:
            state, size = _normal_tail(state)
            return state, math.copysign(size, value)
        state, share = _uniform(state)
        height = _HEIGHT[layer] + share * (_HEIGHT[layer + 1] - _HEIGHT[layer])
        if height < math.exp(-value * value / 2):
            return state, value


@kernel
def normal_rows(which: Array, seeds: Array, start: int, group: int, x: Array) -> None:
    for i in which:
        for row in range(x.shape[1]):
            state = _row_state(seeds[i], start + row, group)
            for j in range(x.shape[2]):
                state, x[i, row, j] = _normal(state)


@kernel
def sign_rows(which: Array, seeds: Array, start: int, group: int, x: Array, spare: Array) -> None:
    """Fill x with fair signs, and ``spare`` with one uniform number a row."""
    for i in which:
        for row in range(x.shape[1]):
            state, spare[i, row] = _uniform(_row_state(seeds[i], start + row, group))
            for first in range(0, x.shape[2], 64):
                state, word = _word(state)
                for bit in range(min(64, x.shape[2] - first)):
                    x[i, row, uint64(first + bit)] = 2 * ((int64(word) >> bit) & 1) - 1


@kernel
def low_noise_rows(
    which: Array,
    seeds: Array,
    start: int,
    group: int,
    x: Array,
    y: Array,
    direction: Array,
    alpha: float,
    widest_margin: float,
) -> None:
    power = 1 / alpha
    for i in which:
        for row in range(x.shape[1]):
            state, side = _word(_row_state(seeds[i], start + row, group))
            state, share = _uniform(state)
            margin = math.copysign(widest_margin * share**power, float(int64(side)))
            state, coin = _uniform(state)
            y[i, row] = 2.0 * (2 * coin < 1 + margin) - 1
            along = 0.0
            for j in range(x.shape[2]):
                state, value = _normal(state)
                x[i, row, j] = value
                along += value * direction[i, j]
            squared_length = 0.0
            for j in range(x.shape[2]):
                x[i, row, j] -= along * direction[i, j]
                squared_length += x[i, row, j] ** 2
            scale = math.sqrt((1 - margin * margin) / squared_length)
            for j in range(x.shape[2]):
                x[i, row, j] = scale * x[i, row, j] + margin * direction[i, j]
