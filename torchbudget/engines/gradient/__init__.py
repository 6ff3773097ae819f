"""The sampled-gradient engine: AER, AERR, AELR and the two-phase forms.

A step spends its first ceil(k / 2) random slots on the reads that estimate x, and the rest on the
reads that estimate w·x. A weighted draw inverts the cumulative sum over the columns in order.
"""

from typing import NamedTuple

from torch import Tensor

from torchbudget.engines.engine import Engine

AER, AERR, AELR = range(3)

# A run whose step is larger than this has diverged. Squares of smaller ones are still finite.
LARGEST_STEP = 1e100
# Added to the two-phase second moments, as a share of their mean, so that no column is shut out.
MOMENT_FLOOR = 0.1
# With no stream length, the moments are renewed at powers of two from this many reads a column.
READS_BEFORE_DOUBLING = 4


class Settings(NamedTuple):
    seed: Tensor
    k: Tensor
    radius: Tensor
    pace: Tensor  # AER's lam, or the others' eta
    max_attributes: Tensor
    n_examples: Tensor  # 0 where unknown


class State(NamedTuple):
    iterate: Tensor  # [runs, features]: t·w for AER, which spares the decay; w for AERR; AELR's θ
    weight_sum: Tensor  # [runs, features]
    examples_seen: Tensor
    attributes_read: Tensor
    diverged: Tensor
    square_sum: Tensor  # [runs, features] for these three if two-phase, else [runs, 0]
    read_count: Tensor
    second_moment: Tensor  # relative to its mean, and floored; zeros during the first phase


class Record(NamedTuple):
    fault: Tensor  # [runs, 2]
    margin: Tensor  # [runs, steps], or [runs, 0] with no trace
    columns: Tensor  # [runs, steps or 0, largest k]; written before the values are checked


class Variant(NamedTuple):
    rule: int
    two_phase: int


ENGINE = Engine(
    "gradient_steps",
    (Settings, State, Record, Variant),
    {
        "reference": "gradient.reference:advance",
        "cpu": "gradient.cpu:advance",
        "triton": "gradient.gpu:advance",
    },
)
