"""The experts of DriftSampler, on the CPU."""

import math
from typing import NamedTuple

import numpy as np

from torchbudget.engines import dense
from torchbudget.engines.host import Array, Parts, helper, inlined, kernel
from torchbudget.engines.sampler.cpu_first_order import make_walk, window_for
from torchbudget.engines.sampler.drift import (
    CATCH_UP,
    DISCOUNT,
    FORGETTING,
    LAGGING,
    N_EXPERTS,
    PRIOR,
    SHARPNESS,
)
from torchbudget.engines.sampler.window import Window


class Work(NamedTuple):
    window: Window
    block: Parts
    weights: Array
    expert_weights: Array
    expert_inverse: Array
    expert_loss: Array
    gain: Array  # [features]
    shares: Array  # [experts]


@helper
def _store(work: Work, s: Parts, index: int, margins: Array, steps: Array, v: float) -> None:
    x, norm, label = work.window.x[index], work.window.norm[index], work.window.label[index]
    shrink = 1 / math.sqrt(norm) if norm > 0 else 1.0
    for expert in range(N_EXPERTS):
        _teach(work, s.run, expert, x, shrink, label)
    _blend(work.weights[s.run], work.expert_weights[s.run], work.expert_loss[s.run], work.shares)


@inlined
def _teach(work: Work, run: int, expert: int, x: Array, shrink: float, label: int) -> None:
    weights, inverse = work.expert_weights[run, expert], work.expert_inverse[run, expert]
    (n_heads, n), gain, forgetting = weights.shape, work.gain, FORGETTING[expert]
    for i in range(n):
        gain[i] = shrink * dense.dot(inverse, i * n, x, 0, n)
    spread, loss = 1 + shrink * dense.dot(gain, 0, x, 0, n), 0.0
    for head in range(n_heads):
        y = 2.0 * (label if n_heads == 1 else head == label) - 1
        m = shrink * dense.dot(weights, head * n, x, 0, n)
        if y * m <= 1:
            loss += (y - m) * (y - m)
            dense.add_scaled(weights, head * n, (y - m) / spread, gain, 0, n)
    work.expert_loss[run, expert] = DISCOUNT * work.expert_loss[run, expert] + loss / min(
        n_heads, 2
    )
    kept = 1 - forgetting
    for i in range(n):
        row, scale = inverse[i], gain[i] / spread
        for j in range(n):
            row[j] = kept * (row[j] - scale * gain[j])
        row[i] += forgetting * PRIOR


@inlined
def _blend(blend: Array, weights: Array, losses: Array, shares: Array) -> None:
    least, total, size = np.inf, 0.0, blend.size
    for loss in losses:
        least = min(least, loss)
    for expert in range(N_EXPERTS):
        shares[expert] = math.exp(SHARPNESS * (least - losses[expert]))
        total += shares[expert]
    blend[:] = 0
    for expert in range(N_EXPERTS):
        dense.add_scaled(blend, 0, shares[expert] / total, weights, expert * size, size)
    for expert in range(N_EXPERTS):
        if shares[expert] / total < LAGGING:
            dense.add_scaled(weights, expert * size, -CATCH_UP, weights, expert * size, size)
            dense.add_scaled(weights, expert * size, CATCH_UP, blend, 0, size)


_walk = make_walk(_store)


@kernel
def advance(
    runs: Array, block: Parts, settings: Parts, state: Parts, record: Parts, variant: Parts
) -> None:
    n = state.weights.shape[2]
    window = window_for(block, n, True)
    experts = state.expert_weights, state.expert_inverse, state.expert_loss
    work = Work(window, block, state.weights, *experts, np.empty(n), np.empty(N_EXPERTS))
    _walk(work, runs, settings, state, record, variant)
