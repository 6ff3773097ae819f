"""The adaptive engine's call: draw columns by weight, and add what they hold to running sums.

A call takes each run through the block, and plans its next phase as soon as one ends. Sums are of
values less an origin (the first value seen), so that offsets cost no precision.
"""

import math
from typing import NamedTuple

from torch import Tensor

from torchbudget.engines.engine import Engine

# A run that meets a larger value is marked as diverged: its sums of products could overflow.
LARGEST_VALUE = 1e100
# A column keeps the sums up to XX. A pair keeps those for its higher slot, and then the rest.
READS, Y, YY, X, XY, XX, LOWER_X, LOWER_XY, LOWER_XX, PRODUCT = range(10)
COLUMN_SUMS, PAIR_SUMS = XX + 1, PRODUCT + 1
ORIGIN, LEAST, GREATEST = range(3)
TARGET_SUMS, LANDMARKS = YY + 1, GREATEST + 1
# What a kernel notes of each slot while it plans.
UNIT, SIGNAL, INTERCEPT, SLOPE, ECHO, COMPANY = range(6)
NOTES = COMPANY + 1
READ_TILES = (32, 256, 1024)  # on a card, a run takes the least tile that holds its reads
CLAIM_BITS = 61  # a grade, times a bonus below 16, times the number of columns


class Settings(NamedTuple):
    seed: Tensor
    reads: Tensor  # int64: the most columns that an example may buy, at most all of them
    n_examples: Tensor
    max_attributes: Tensor
    budget: Tensor
    max_cost: Tensor
    # What each addition of a price may lose to rounding, as a share of the limit: 0 if exact.
    budget_slack: Tensor
    cost_slack: Tensor
    by_price: Tensor  # [features], int64: the columns from cheapest to dearest
    sorted_prices: Tensor  # [features]
    read_rates: Tensor  # [features], in that order: how often each is read, at equal interest


class State(NamedTuple):
    examples_seen: Tensor
    attributes_read: Tensor
    diverged: Tensor
    cost: Tensor
    # [runs], int64: the targets summed, less examples_seen. Teaching raises it, and a request
    # lowers it until it is answered.
    extra_targets: Tensor
    phase_end: Tensor  # [runs], int64: the count of examples at which the plan is next redrawn
    lots: Tensor  # [runs, features + 1], int64: running total of weights, in order of price
    slot: Tensor  # [runs, features], int64: a column's place in the table of pairs, or -1
    target_sums: Tensor  # [runs, 3]: ORIGIN, Y, YY
    landmarks: Tensor  # [runs, features, 3]: ORIGIN, and the LEAST and GREATEST value less it
    column_sums: Tensor  # [runs, features, COLUMN_SUMS]
    pair_sums: Tensor  # [runs, pairs, PAIR_SUMS]: slots i > j are at i (i - 1) / 2 + j


class ClassSums(NamedTuple):
    """What several classes add to the state. With a real target, there are 0 classes."""

    class_counts: Tensor  # [runs, classes]
    class_column_sums: Tensor  # [runs, features, classes, 2]: reads and x
    class_pair_sums: Tensor  # [runs, pairs, classes, 3]: reads, and x of the higher and lower slot


class Purchases(NamedTuple):
    """Terms of purchase that only the plain torch form knows, and that all runs share."""

    free: Tensor  # int64: columns that every example gives. They are sorted at an infinite price
    own_prices: Tensor  # [features], in order of price, without the fees that `sorted_prices` has
    fees: Tensor  # [panels]
    members: Tensor  # [panels, features], float64, in order of price
    skips_empty: bool


class Record(NamedTuple):
    fault: Tensor  # [runs, 2]
    columns: Tensor  # [runs, steps or 0, most reads], int64


class Variant(NamedTuple):
    peek: int  # record the next example's columns, and change nothing else


def count_slots(pair_sums: Tensor) -> int:
    return math.isqrt(2 * pair_sums.shape[1]) + 1


ENGINE = Engine(
    "adaptive_moments",
    (Settings, State, Record, Variant),
    {
        "reference": "moments.reference:advance",
        "cpu": "moments.cpu:advance",
        "triton": "moments.gpu:advance",
    },
)
