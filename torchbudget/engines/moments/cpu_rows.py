"""One row for Ridge, Lasso or Baseline, in one call of machine code, for ask and tell."""

from typing import NamedTuple

from torch import Tensor

from torchbudget.engines import host
from torchbudget.engines.host import Array, Parts
from torchbudget.engines.moments.parts import LARGEST_VALUE


class RowState(NamedTuple):
    examples_seen: Tensor
    attributes_read: Tensor
    diverged: Tensor
    columns: Tensor  # [reads]: those of this row
    products: Tensor  # [features, features + 1] as read; or with a mean, the scatter about it
    mean: Tensor  # [features + 1] with the target last, or empty
    row: Tensor  # room for the reads and the target


@host.kernel
def add_row(runs: Array, block: Parts, state: Parts) -> None:
    row, columns, products, k = state.row, state.columns, state.products, len(state.columns)
    for i in range(k + 1):
        row[i] = block.double[0, columns[i]] if i < k else block.y[0, 0]
        if abs(row[i]) > LARGEST_VALUE:
            state.diverged[0] = True
            return
    count = state.examples_seen[0]
    if len(state.mean):
        for i in range(k + 1):
            deviation = row[i] - state.mean[i]
            state.mean[i] += deviation / (count + 1)
            row[i] = deviation * (count / (count + 1)) ** 0.5
        for i in range(k + 1):
            line, factor = products[i], row[i]
            for j in range(k + 1):
                line[j] += factor * row[j]
    else:
        for i in range(k):
            for j in range(k):
                products[columns[i], columns[j]] += row[i] * row[j]
            products[columns[i], -1] += row[i] * row[k]
    state.examples_seen[0] += 1
    state.attributes_read[0] += k
