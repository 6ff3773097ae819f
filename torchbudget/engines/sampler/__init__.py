"""The samplers' engines: RLS in primal and in dual form, and the first-order updates.

All three follow one protocol (predict, test the rule, ask, store) and take the same arguments.
A run has one head for two classes, and otherwise one a class.
"""

from collections import namedtuple
from typing import Any, NamedTuple

from torch import Tensor

from torchbudget.engines.engine import Engine
from torchbudget.engines.rules import RULES

# Updates. PULLED is RLS after pulling the margin into [-1, 1].
LEAST_SQUARES, PULLED, PERCEPTRON, PASSIVE_AGGRESSIVE = range(4)
# Modes. ASK is the half of LEARN before the label, TELL the half after. TEACH is a free label.
LEARN, ASK, TELL, TEACH = range(4)

MOST_STEERING = 50.0
MOST_AHEAD = 20  # labels by which a steered run may pass rate·t + warmup
# A variance below this is no rounding error: the matrix has lost definiteness.
LEAST_VARIANCE = -1e-9

# The slope that turns margins into logits takes a Newton step, on its logarithm, at a label.
# Early labels met a poorer model, so the i-th of n counts (i/n)², and n stops at LONGEST_MEMORY.
# Margins near 0 say little of the slope, so as early labels fade it returns to the first one.
FIRST_SLOPE, LEAST_INFORMATION, LONGEST_MEMORY = 8.0, 1.0, 2000.0
# A row with more variance than this, and than this over reg, has a margin that is mostly noise.
# Rules seek such rows out, and they would flatten the slope. No row of unit length is one.
MOST_CALIBRATING_VARIANCE = 2.0
LONGEST_SLOPE_STEP = 0.5
LEAST_LOGIT = -30.0  # below the highest
ALL_CALIBRATE = 512  # labels; of the later ones, those whose count `Variant.thinning` masks to 0


class Settings(NamedTuple):
    seed: Tensor
    rule_parameters: Tensor  # [runs, those that the rule names]
    rate: Tensor  # the share of labels to steer toward; negative for no steering
    warmup: Tensor
    max_labels: Tensor
    reg: Tensor
    eigenvalue: Tensor  # the theory's SSNL; 0 for none
    patience: Tensor
    C: Tensor
    gamma: Tensor


class State(NamedTuple):
    """What a form does not use has no elements."""

    examples_seen: Tensor
    labels_queried: Tensor
    examples_stored: Tensor
    diverged: Tensor
    confusion: Tensor  # [runs, classes, classes], int64: online counts by (label, prediction)
    class_counts: Tensor  # [runs, classes], int64: the labels received
    primed: Tensor  # [runs], bool: the last row met a delayed rule
    streak: Tensor  # [runs], int64: correct queries in a row, where the level halves
    shrink: Tensor  # [runs]: the product of its halvings
    weight_norm: Tensor  # [runs]: the mean ‖w‖² of the heads, kept by the first-order form
    calibration: Tensor  # [runs, 3]: the slope, the information on its logarithm, and n
    weights: Tensor  # [runs, heads, features]; not under the RBF kernel
    inverse: Tensor  # [runs, features, features]: P, in the primal form
    stored_columns: Tensor  # [runs, entries], int32; from here on, the dual form
    stored_values: Tensor  # [runs, entries]: the stored rows' non-zeros end to end, then zeros
    stored_length: Tensor  # [runs, capacity], int32
    stored_norm: Tensor  # [runs, capacity]: squared
    factor: Tensor  # [runs, cells]: a lower triangle row by row, with MᵀM = (reg·I + Gram)⁻¹
    dual_weights: Tensor  # [runs, heads, capacity]


class Record(NamedTuple):
    fault: Tensor  # [runs, 2]
    margin: Tensor  # [runs, steps, heads]; these three have no steps without a trace
    queried: Tensor  # [runs, steps], bool
    stored: Tensor  # [runs, steps], bool


def small_margin(
    margin: Any, variance: Any, norm: Any, step: Any, stored: Any, level: Any, threshold: Any
) -> Any:
    """The commonest rule. It alone is also written out in the CPU's innermost loop."""
    return stored * margin**2 <= threshold * step.log() * level * norm * (1 + variance) ** 2


class Variant(NamedTuple):
    update: int = LEAST_SQUARES
    mistakes_only: int = 0
    delayed: int = 0  # ask for the row after the one that meets the rule
    takes_all: int = 0  # ask even for a row of zeros
    halves: int = 0  # the level carries ‖w‖, and halves after `patience` correct queries in a row
    rbf: int = 0
    thinning: int = 0
    mode: int = LEARN
    rule: int = 0  # its number in RULES

    def on_host(self) -> "HostVariant":
        from torchbudget.engines.rules.cpu import machine_code

        rule = RULES[self.rule]
        is_small_margin = int(rule.function is small_margin)
        return HostVariant._make((*self, *machine_code(rule.program), is_small_margin))


HostVariant: Any = namedtuple(  # type: ignore[misc]
    "HostVariant",
    [*Variant._fields, "verdict", "exact", "clock", "clock_parameter", "uses_coin", "small_margin"],
)


def _engine(form: str) -> Engine:
    backends = {
        "reference": f"sampler.reference:{form}",
        "cpu": f"sampler.cpu_{form}:advance",
        "triton": f"sampler.gpu:{form}",
    }
    return Engine(f"{form}_steps", (Settings, State, Record, Variant), backends)


ENGINES = {form: _engine(form) for form in ("primal", "dual", "first_order")}
