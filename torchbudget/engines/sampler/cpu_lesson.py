"""What a run makes of a label, on the CPU."""

import math

from torchbudget.engines.host import Array, Parts, helper, inlined
from torchbudget.engines.sampler import (
    FIRST_SLOPE,
    LEAST_INFORMATION,
    LEAST_LOGIT,
    LEAST_SQUARES,
    LONGEST_MEMORY,
    LONGEST_SLOPE_STEP,
    PERCEPTRON,
    PULLED,
)


@inlined
def is_mistake(margins: Array, label: int) -> bool:
    if len(margins) == 1:
        return (2 * label - 1) * margins[0] <= 0
    n_as_high = 0
    for margin in margins:
        n_as_high += margin >= margins[label]
    return n_as_high > 1


@inlined
def set_steps(
    steps: Array, margins: Array, label: int, norm: float, v: float, s: Parts, update: int
) -> bool:
    """Set each head's step along Px (or x), and return whether the row is to be stored."""
    moves = False
    for head, m in enumerate(margins):
        y = 2.0 * (label if len(margins) == 1 else head == label) - 1
        if update == LEAST_SQUARES:
            steps[head] = (y - m) / (1 + v)
        elif update == PULLED:
            pulled = min(max(m, -1.0), 1.0)
            steps[head] = (y - pulled) / (1 + v) - ((m - pulled) / v if v > 0 else 0.0)
        elif update == PERCEPTRON:
            steps[head] = y * (y * m <= 0)
        else:
            steps[head] = y * min(s.C, max(1 - y * m, 0.0) / norm)
        moves |= update <= PULLED or steps[head] != 0
    return moves


@inlined
def note_streak(s: Parts, mistake: bool) -> None:
    s.streak = 0 if mistake else s.streak + 1
    if s.streak >= s.patience:
        s.shrink, s.streak = s.shrink / 2, 0


@helper
def calibrate(calibration: Array, margins: Array, label: int, prediction: int) -> None:
    """Move the slope by what this label says of it. The predicted class has the logit 0."""
    slope, information, n = calibration[0], calibration[1], min(calibration[2] + 1, LONGEST_MEMORY)
    total, first, second, own = 1.0, 0.0, 0.0, 0.0
    for other in range(max(len(margins), 2)):
        if other != prediction:
            behind = (
                abs(margins[0]) if len(margins) == 1 else (margins[prediction] - margins[other]) / 2
            )
            logit = max(-slope * behind, LEAST_LOGIT)
            odds = math.exp(logit)
            total, first, second = total + odds, first + odds * logit, second + odds * logit * logit
            own = logit if other == label else own
    mean = first / total
    information += second / total - mean * mean - (information - LEAST_INFORMATION) * 2 / (n + 2)
    pull = LEAST_INFORMATION * 4 * (FIRST_SLOPE - slope) / ((n + 2) * (FIRST_SLOPE + slope))
    step = min(max((own - mean + pull) / information, -LONGEST_SLOPE_STEP), LONGEST_SLOPE_STEP)
    calibration[0], calibration[1], calibration[2] = slope * (2 + step) / (2 - step), information, n
