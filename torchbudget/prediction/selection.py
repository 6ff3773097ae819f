"""Choose columns that explain a target, from their correlations A and covariances b with it."""

import torch
from torch import Tensor

# A column with less than this share of its variance unexplained repeats the chosen ones.
_REDUNDANT = 1e-9
# A gain below this share of the target's variance is rounding.
_NO_GAIN = 1e-13


def forward_selection(a: Tensor, b: Tensor, variance: float, k: int) -> Tensor:
    """Return up to k columns, each the one that most lowers the squared error after the others."""
    factor = a.new_zeros(k, len(b))  # Cholesky's, pivoted on the chosen columns
    pull, unexplained = b.clone(), a.diagonal().clone()
    chosen: list[int] = []
    for n in range(k):
        gain, column = _gain(pull, unexplained).max(0)
        if gain <= _NO_GAIN * variance:
            break
        length = unexplained[column].sqrt()
        factor[n] = (a[column] - factor[:n, column] @ factor[:n]) / length
        pull -= factor[n] * (pull[column] / length)
        unexplained -= factor[n] ** 2
        chosen.append(int(column))
    return torch.tensor(chosen, dtype=torch.int64, device=a.device)


def exchange(a: Tensor, b: Tensor, variance: float, columns: Tensor) -> Tensor:
    """Swap one column for another, the best swap first, until none lowers the squared error."""
    best, most_explained = columns, -torch.inf
    while len(columns):
        inverse = torch.linalg.inv(a[columns][:, columns])
        weight, spanned = inverse @ b[columns], inverse @ a[columns]
        if (explained := float(weight @ b[columns])) <= most_explained + _NO_GAIN * variance:
            break
        best, most_explained = columns, explained
        # Row i: what each column has left to explain, and to explain it with, once i is dropped.
        freed = spanned / inverse.diagonal()[:, None]
        pull = b - weight @ a[columns] + freed * weight[:, None]
        unexplained = a.diagonal() - (spanned * a[columns]).sum(0) + freed * spanned
        change = _gain(pull, unexplained) - (weight**2 / inverse.diagonal())[:, None]
        change[:, columns] = -torch.inf
        place, column = divmod(int(change.argmax()), len(b))
        if change[place, column] <= _NO_GAIN * variance:
            break
        columns = columns.clone()
        columns[place] = column
    return best


def nested_fits(a: Tensor, b: Tensor, columns: Tensor) -> Tensor:
    """Return [k + 1, k], whose row t is least squares on the first t of these k columns."""
    factor = torch.linalg.cholesky(a[columns][:, columns])
    identity = torch.eye(len(columns), dtype=a.dtype, device=a.device)
    whiten = torch.linalg.solve_triangular(factor, identity, upper=False)
    fits = (whiten * (whiten @ b[columns])[:, None]).cumsum(0)
    return torch.nn.functional.pad(fits, (0, 0, 1, 0))


def _gain(pull: Tensor, unexplained: Tensor) -> Tensor:
    return (pull**2 / unexplained).where(unexplained > _REDUNDANT, 0)
