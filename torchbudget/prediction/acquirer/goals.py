"""What a read is worth: the doubt that it removes or, with losses, the money that it saves."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchbudget.core import inputs
from torchbudget.core.prices import MAX_PRICE
from torchbudget.core.settings import SettingError

MOST_CLASSES = 32  # that are weighed at once
# In doubt, a class counts for at least this, so that a sure node still looks for a rival.
LEAST_SHARE = 1e-4


class Stakes(NamedTuple):
    """The classes that matter most at each node."""

    classes: Tensor | None  # [nodes, leading], or None for all of them in order
    shares: Tensor  # [nodes, leading]: their probabilities
    regret: Tensor | None  # [nodes, decisions, leading]: each loss, less that of today's decision
    is_binary: bool

    def of(self, by_class: Tensor) -> Tensor:
        """Take the leading classes of [nodes, classes, features]."""
        return (
            by_class
            if self.classes is None
            else by_class.take_along_dim(self.classes[..., None], 1)
        )

    def worth(self, chances: Tensor) -> Tensor:
        """Return what each result [nodes, results] adds to the worth of a read.

        That is money saved where there are losses. Otherwise it is a fall in impurity: Gini's for
        two classes, which lies close to the error, and entropy for more, which also rewards ruling
        classes out.

        Args:
            chances: [nodes, leading, results], of each result in each class.
        """
        shares = self.shares.to(chances.dtype).unsqueeze(2)
        joint = shares * chances
        if self.regret is not None:
            return -(self.regret @ joint.double()).amin(1).clamp_max_(0)
        overall = joint.sum(1, keepdim=True).add_(1e-30)
        if self.is_binary:
            apart = shares.prod(1) * (chances[:, 0] - chances[:, 1])
            return 2 * apart.square_() / overall[:, 0]
        return (chances / overall).add_(1e-30).log_().mul_(joint).sum(1)

    def in_doubt(self) -> "Stakes":
        """Return the same classes with no losses. Their gains are smooth, and so rank any reads."""
        shares = self.shares.clamp_min(LEAST_SHARE)
        return Stakes(self.classes, shares / shares.sum(1, keepdim=True), None, self.is_binary)


def stakes_at(probabilities: Tensor, losses: Tensor | None, n_leading: int) -> Stakes:
    n_classes, classes, shares = probabilities.shape[1], None, probabilities
    decision = None if losses is None else decide(probabilities, losses)[:, None]
    if n_leading < n_classes:
        weight = probabilities
        if losses is not None and decision is not None:
            weight = (probabilities * losses.T[decision[:, 0]]).scatter(1, decision, torch.inf)
        classes = weight.argsort(dim=1, descending=True, stable=True)[:, :n_leading]
        shares = probabilities.gather(1, classes)
    if losses is None or decision is None:
        return Stakes(classes, shares, None, n_classes == 2).in_doubt()
    among = torch.arange(n_classes, device=losses.device)[None] if classes is None else classes
    regret = losses[among[:, None], among[..., None]] - losses[among, decision][:, None]
    return Stakes(classes, shares, regret, n_classes == 2)


def decide(probabilities: Tensor, losses: Tensor | None) -> Tensor:
    """Return the class of least expected loss."""
    return probabilities.argmax(-1) if losses is None else (probabilities @ losses).argmin(-1)


def checked_losses(losses: Any, classes: list[Any]) -> Tensor:
    """Return [true, predicted] on the CPU. A DataFrame or a dict of dicts is matched by name."""
    given, n = losses, len(classes)
    shape = f"must be a {n} × {n} table, [true class, predicted class], for {classes[:5]}."
    try:
        if hasattr(losses, "columns") and {*losses.index, *losses.columns} != set(range(n)):
            losses = {true: dict(row) for true, row in losses.iterrows()}
        elif hasattr(losses, "columns"):
            losses = losses.sort_index(axis=0).sort_index(axis=1)
        if isinstance(losses, dict):
            if set(losses) != set(classes) or not all(
                set(r) <= set(classes) for r in losses.values()
            ):
                raise ValueError
            losses = [[({a: 0} | losses[a])[b] for b in classes] for a in classes]
        table = torch.from_numpy(inputs.as_array(losses, "losses").astype("float64"))
    except (KeyError, TypeError, ValueError):
        raise SettingError("losses", given, shape) from None
    if table.shape != (n, n):
        raise SettingError("losses", given, shape)
    if not ((table >= 0) & (table <= MAX_PRICE)).all():
        raise SettingError(
            "losses", given, f"none may be negative, missing or above {MAX_PRICE:g}."
        )
    return table
