"""``model="auto"``: least squares on features made from the whole pool, as in ``pool/auto/``."""

from collections.abc import Iterable
from typing import Self

import torch
from torch import Tensor

from torchbudget.pool.auto import model
from torchbudget.pool.auto.features import Pool
from torchbudget.pool.auto.sparse import Sparse
from torchbudget.pool.kept import Kept, Parts, Recall
from torchbudget.pool.ledger import Labels
from torchbudget.pool.models.base import PoolModel, Settings
from torchbudget.pool.variance import MOST_CANDIDATES

MAX_SPARSE_ENTRIES = 20_000  # the dual form's time grows as their cube


class LeastSquares(PoolModel):
    """It learns from the description alone. The rows are the caller's own, and not a copy."""

    def __init__(self, rows: Tensor | Sparse, n_classes: int | None, described: Pool) -> None:
        super().__init__(rows, n_classes)
        self.described, self.width = described, described.features.dense.shape[1]
        self.most_labels = MAX_SPARSE_ENTRIES if described.features.terms else None

    def fit(self, labels: Labels, settings: Settings, recall: Recall) -> model.PoolFit:
        features, deciding = self.described.features, model.deciding_labels(labels)

        def chosen(runs: Tensor) -> Parts:
            own = Labels(*(part[runs] for part in deciding))
            return (model.choose_setting(features, own, self.n_classes),)

        return model.PoolFit(features, labels, recall(deciding, chosen)[0], self.n_classes)

    def features(self, fit: model.PoolFit) -> Tensor:
        return self.described.features.dense

    def n_classes_known(self, fit: model.PoolFit) -> Tensor:
        seen = fit.labels.n_classes_seen
        return seen.clamp_min(self.n_classes or 0) if self.described.features.guess else seen

    def predict(
        self,
        rows: Tensor | Sparse,
        fits: Iterable[model.PoolFit],
        kept: Kept,
        as_probabilities: bool,
    ) -> Tensor:
        if "predictor" not in kept.notes:
            kept.notes["predictor"] = model.Predictor.joined([fit.predictor for fit in fits])
        predictor = kept.notes["predictor"]
        outputs = torch.cat([predictor(part) for part in self.described.mapping.in_parts(rows)])
        if as_probabilities:
            return predictor.probabilities(outputs)
        return 2 * outputs + (2 / self.n_classes - 1) if self.n_classes else outputs

    def run_bytes(self, n_entries: int) -> int:
        terms, heads = self.described.features.terms, self.n_classes or 1
        n_rows, width = self.described.features.dense.shape
        side = n_entries if terms else min(n_entries, width)
        candidates = min(n_rows, MOST_CANDIDATES // 2)
        rows = (2 * n_entries + candidates) * (width + 4 * heads)
        squares = 3 * side**2 + 2 * candidates**2 + 6 * min(n_entries, model.MOST_DECIDING) ** 2
        return 8 * (rows + squares + n_rows * (heads + 6) + heads * (terms.width if terms else 0))

    def to(self, device: torch.device) -> Self:
        other = super().to(torch.device("cpu"))  # the rows need no room on a card
        other.described = self.described.to(device)
        return other
