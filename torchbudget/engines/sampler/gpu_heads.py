"""What a Triton scan makes of the heads' margins [heads, rows]: the prediction and the steps."""

import triton
import triton.language as tl

from torchbudget.engines import sampler
from torchbudget.engines.gpu import INFINITY, Parts, Value, pick, real
from torchbudget.engines.sampler import Settings, State, Variant
from torchbudget.engines.sampler.gpu_rows import Sizes

PULLED, PERCEPTRON = map(tl.constexpr, (sampler.PULLED, sampler.PERCEPTRON))
PASSIVE_AGGRESSIVE = tl.constexpr(sampler.PASSIVE_AGGRESSIVE)
LEARN, ASK, TEACH = map(tl.constexpr, (sampler.LEARN, sampler.ASK, sampler.TEACH))
LEAST_LOGIT, LEAST_INFORMATION = map(tl.constexpr, (sampler.LEAST_LOGIT, sampler.LEAST_INFORMATION))
LONGEST_SLOPE_STEP = tl.constexpr(sampler.LONGEST_SLOPE_STEP)
LONGEST_MEMORY, FIRST_SLOPE = map(tl.constexpr, (sampler.LONGEST_MEMORY, sampler.FIRST_SLOPE))


@triton.jit
def _winner(margins: Value, sizes: Sizes) -> Parts:
    """Return each row's highest margin, the first head that has it, and the second highest."""
    heads = tl.arange(0, margins.shape[0])[:, None]
    margins = tl.where(heads < sizes.n_heads, margins, -INFINITY)
    best = tl.max(margins, 0)
    head = tl.min(tl.where(margins == best[None, :], heads, sizes.n_heads), 0)
    return best, head, tl.max(tl.where(heads == head[None, :], -INFINITY, margins), 0)


@triton.jit
def margin_for_rule(margins: Value, sizes: Sizes) -> Value:
    if margins.shape[0] == 1:
        margin = tl.sum(margins, 0)
    else:
        best, _, second = _winner(margins, sizes)
        margin = (best - second) / 2
    return margin


@triton.jit
def lesson(
    m: Value,
    variance: Value,
    norm: Value,
    label: Value,
    settings: Settings,
    run: Value,
    variant: Variant,
    sizes: Sizes,
) -> Parts:
    """Return each head's step for a labelled row, whether it is stored, and if it was a mistake."""
    heads = tl.arange(0, m.shape[0])
    is_head = heads < sizes.n_heads
    if m.shape[0] == 1:
        y = (2 * label - 1 + heads).to(tl.float64)
        mistake = tl.sum(y * m) <= 0
    else:
        y = tl.where(heads == label, 1, -1).to(tl.float64)
        mistake = pick(m, y > 0) <= tl.max(tl.where(is_head & (y < 0), m, -INFINITY))

    if variant.update == PERCEPTRON or variant.update == PASSIVE_AGGRESSIVE:
        if variant.update == PERCEPTRON:
            size = (y * m <= 0).to(tl.float64)
        else:
            size = tl.minimum(tl.maximum(1 - y * m, 0) / norm, tl.load(settings.C + run))
        steps = tl.where(is_head, y * size, 0)
        storing = tl.max((steps != 0).to(tl.int32)) > 0
    else:
        v = tl.maximum(variance, 0)
        if variant.update == PULLED:
            pulled = tl.minimum(tl.maximum(m, -1), 1)
            steps = (y - pulled) / (1 + v) - tl.where(v > 0, (m - pulled) / v, 0)
        else:
            steps = (y - m) / (1 + v)
        steps = tl.where(is_head, steps, 0)
        storing = mistake | (variant.mode == TEACH or variant.mistakes_only == 0)
    return steps, storing, mistake


@triton.jit
def calibrated(
    slope: Value, information: Value, n: Value, m: Value, label: Value, sizes: Sizes
) -> Parts:
    """Return the slope, its information and their count, moved by what this label says."""
    if m.shape[0] == 1:
        classes = tl.arange(0, 2)
        is_class = classes < 2
        margins = tl.sum(m) * (2 * classes - 1).to(tl.float64)
    else:
        classes = tl.arange(0, m.shape[0])
        is_class = classes < sizes.n_heads
        margins = tl.where(is_class, m, -INFINITY)
    logits = tl.maximum(slope * ((margins - tl.max(margins)) / 2), real(LEAST_LOGIT))
    odds = tl.where(is_class, tl.exp(logits), 0)
    mean = tl.sum(odds * logits) / tl.sum(odds)
    gained = tl.sum(odds * logits * logits) / tl.sum(odds) - mean * mean
    n = tl.minimum(n + 1, real(LONGEST_MEMORY))
    information += gained - (information - real(LEAST_INFORMATION)) * 2 / (n + 2)
    first = real(FIRST_SLOPE)
    pull = real(LEAST_INFORMATION) * 4 * (first - slope) / ((n + 2) * (first + slope))
    step = (pick(logits, classes == label) - mean + pull) / information
    step = tl.minimum(tl.maximum(step, -real(LONGEST_SLOPE_STEP)), real(LONGEST_SLOPE_STEP))
    return slope * (2 + step) / (2 - step), information, n


@triton.jit
def score(
    state: State,
    variant: Variant,
    sizes: Sizes,
    run: Value,
    margins: Value,
    labels: Value,
    active: Value,
    labelled: Value,
) -> None:
    if margins.shape[0] == 1:
        n_classes, predictions = 2, (tl.sum(margins, 0) > 0).to(tl.int32)
    else:
        n_classes, predictions = sizes.n_heads, _winner(margins, sizes)[1]
    line = run * n_classes + labels
    if variant.mode != ASK:
        tl.atomic_add(state.class_counts + line, 1, labelled, sem="relaxed")
    if variant.mode == LEARN:
        tl.atomic_add(state.confusion + line * n_classes + predictions, 1, active, sem="relaxed")
