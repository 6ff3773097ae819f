"""A linear predictor for a table with gaps and categories, which answers as an Acquirer does."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from torchbudget.prediction.acquirer import goals
from torchbudget.prediction.acquirer.bins import GROUP
from torchbudget.prediction.acquirer.module import Outcome
from torchbudget.prediction.linear import LinearPredictor


class Filled(nn.Module):
    """A gap stands at its column's mean, and a category at a score, so that it is one purchase."""

    means: Tensor  # [features]
    categorical: Tensor  # the numbers of the columns that hold categories
    scores: Tensor  # [those columns, categories + 1]; the last is for a gap or an unseen one
    losses: Tensor  # [true, predicted], or empty
    predictor: LinearPredictor

    def __init__(self, parts: dict[str, Tensor]) -> None:
        super().__init__()
        for name in ("means", "categorical", "scores", "losses"):
            self.register_buffer(name, parts[name])

    @classmethod
    def fitted(
        cls, kind: Any, x: Tensor, y: Tensor, n_classes: int, categorical: list[int], **keys: Any
    ) -> Self:
        """Fit a BestSubset or an EarlyExit to class numbers or, with no classes, to values."""
        x, losses = x.to_dense().double(), keys.pop("losses")
        target = (nn.functional.one_hot(y.long(), n_classes) if n_classes else y[:, None]).double()
        codes = x[:, categorical].nan_to_num(-1).long().T
        scores = x.new_zeros(len(codes), int(codes.max()) + 2 if len(codes) else 1)
        for own, column in zip(scores, codes, strict=True):
            own[:-1] = _scores(column, target, len(own) - 1)
        means = x.nanmean(0).where((~x.isnan()).sum(0) >= min(GROUP, len(x)), 0)
        parts = {"means": means, "categorical": codes.new_tensor(categorical), "scores": scores}
        filled = cls(parts | {"losses": x.new_zeros(0, 0) if losses is None else losses})
        # Refitted to y, a predictor takes only its shape from the model.
        shape = nn.Linear(x.shape[1], n_classes if n_classes > 2 else 1, False, device="meta")
        shape.weight = nn.Parameter(x.new_zeros(shape.weight.shape))
        filled.predictor = kind(
            shape, filled._numbers(x), y=2 * y - 1 if n_classes == 2 else y, **keys
        )
        return filled.to(filled.predictor.device)

    def forward(self, x: Any) -> Tensor:
        return self.predictor(self._numbers(x))

    def outcome(self, x: Any) -> Outcome:
        """Return class numbers or values, with the probabilities, reads and costs."""
        predictor, x = self.predictor, self._numbers(x)
        paid = predictor.reads(x), predictor.costs(x)
        if predictor.classes is None:
            return Outcome(predictor(x), None, *paid)
        chances = predictor.predict_proba(x)
        return Outcome(
            goals.decide(chances, self.losses if len(self.losses) else None), chances, *paid
        )

    def ask(self, row: Any, empty: list[int]) -> list[int]:
        is_unread = torch.as_tensor(row).isnan()
        is_unread[empty] = False
        return self.predictor.wanted(self._numbers(row[None])[0].masked_fill(is_unread, torch.nan))

    def _numbers(self, x: Any) -> Tensor:
        x = torch.as_tensor(x).to_dense().to(self.means)
        codes = x[:, self.categorical].nan_to_num(-1).long().clamp(-1, self.scores.shape[1] - 1)
        x = x.where(~x.isnan(), self.means)
        x[:, self.categorical] = self.scores[torch.arange(len(self.scores), device=x.device), codes]
        return x


def _scores(codes: Tensor, target: Tensor, n_codes: int) -> Tensor:
    """Return each common category's mean target, along the direction in which they differ most."""
    known, centred = codes >= 0, (target - target.mean(0)).cpu()
    codes = codes[known].cpu()
    counts = codes.bincount(minlength=n_codes)[:, None]
    sums = centred.new_zeros(n_codes, target.shape[1]).index_add_(0, codes, centred[known.cpu()])
    sums *= counts >= GROUP
    axis = torch.linalg.svd(sums / counts.clamp_min(1).sqrt(), full_matrices=False).Vh[0]
    return (sums / counts.clamp_min(1)) @ axis
