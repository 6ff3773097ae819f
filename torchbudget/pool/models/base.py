"""What a pool needs of a model, and the parts that the logistic probe and networks share."""

import copy
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, ClassVar, Self, TypeAlias

import torch
from torch import Tensor

from torchbudget.core.settings import Domain
from torchbudget.pool.auto.sparse import Sparse
from torchbudget.pool.kept import Kept, Parts, Recall, afresh
from torchbudget.pool.ledger import Labels, places_of

Settings: TypeAlias = dict[str, Tensor]  # the per-run parameters of some runs

ABOVE_ZERO = Domain("must be a whole number above 0.", lambda v: v > 0, whole=True)
_FOLDS = 10


class PoolModel:
    """A kind of model on one pool's rows. It holds nothing of any run, and never changes."""

    parameters: ClassVar[dict[str, tuple[float, Domain]]] = {}  # per run, with their defaults
    most_labels: int | None = None
    dtype = torch.float32  # of the features, and of all else that a strategy is given

    def __init__(self, rows: Tensor | Sparse, n_classes: int | None) -> None:
        self.rows, self.n_classes = rows, n_classes
        self.width = rows.width if isinstance(rows, Sparse) else rows.shape[1]  # of the features

    def fit(self, labels: Labels, settings: Settings, recall: Recall) -> Any:
        """Return these runs' models, as ``quality.Fitted`` has them. Work waits until needed."""
        return Trained(self, labels, settings, recall)

    def features(self, fit: Any) -> Tensor:
        """Return [rows, width] if every run has the same, and else [runs, rows, width]."""
        raise NotImplementedError

    def predict(self, rows: Any, fits: Iterable[Any], kept: Kept, as_probabilities: bool) -> Tensor:
        """Return [rows, runs, classes or 1], from the fits of each tile of runs."""
        outputs = torch.cat([self.outputs(fit.weights, rows) for fit in fits]).permute(2, 0, 1)
        return outputs.softmax(2) if as_probabilities else outputs

    def n_classes_known(self, fit: Any) -> Tensor:
        return fit.labels.n_classes_seen

    def run_bytes(self, n_entries: int) -> int:
        """Return the memory that one run needs to fit its labels, and to pick."""
        raise NotImplementedError

    def train(self, labels: Labels, settings: Settings) -> Parts:
        """Return the weights of runs that have equally many labels."""
        raise NotImplementedError

    def outputs(self, weights: Parts, rows: Any) -> Tensor:
        """Return logits or values, [runs, classes or 1, rows]."""
        raise NotImplementedError

    def to(self, device: torch.device) -> Self:
        other = copy.copy(self)
        other.rows = moved(self.rows, device)
        return other

    def __deepcopy__(self, memo: Any) -> Self:
        return self


class Trained:
    """Some runs' models, each trained from nothing on its own labels."""

    def __init__(
        self, model: PoolModel, labels: Labels, settings: Settings, recall: Recall
    ) -> None:
        self.model, self.labels, self.n_classes = model, labels, model.n_classes
        self._settings, self._recall = settings, recall

    @cached_property
    def weights(self) -> Parts:
        return self._recall(self.labels, self._trained)

    def on_pool(self) -> Tensor:
        """Return probabilities [runs, rows, classes], or values [runs, rows, 1]."""
        outputs = self.model.outputs(self.weights, self.model.rows)
        return (outputs.softmax(1) if self.n_classes else outputs).mT

    def refitted(self, labels: Labels) -> "Trained":
        return Trained(self.model, labels, self._settings, afresh)

    def left_out(self) -> Tensor:
        """Return each labelled row's prediction [runs, n], from a fit to the other folds."""
        labels, found = self.labels, torch.zeros_like(self.labels.values)
        folds = torch.arange(found.shape[1], device=found.device) % _FOLDS
        for fold in range(min(_FOLDS, found.shape[1])):
            outputs = self.refitted(labels.take(places_of(labels.used & (folds != fold)))).on_pool()
            predicted = outputs.argmax(2) if self.n_classes else outputs[:, :, 0]
            found = found.where(folds != fold, predicted.gather(1, labels.rows.clamp_min(0)))
        return found

    def _trained(self, runs: Tensor) -> Parts:
        """Padding would round a run's sums by its neighbours, so alike runs train together."""
        order, groups = [], []
        for count, places in grouped(self.labels.used[runs].sum(1)):
            alike = runs[places]
            labels = Labels(*(part[alike, :count] for part in self.labels))
            groups.append(self.model.train(labels, of_runs(self._settings, alike)))
            order.append(places)
        return joined(groups, order)


def grouped(values: Tensor) -> Iterator[tuple[int, Tensor]]:
    """Yield each whole number, and the places that have it."""
    for value in values.unique().tolist():
        yield value, (values == value).nonzero()[:, 0]


def joined(groups: list[Parts], places: list[Tensor]) -> Parts:
    """Put groups of runs back in the order from which these places took them."""
    order = torch.cat(places).argsort(stable=True)
    return tuple(torch.cat(parts)[order] for parts in zip(*groups, strict=True))


def of_runs(settings: Settings, runs: Tensor | slice) -> Settings:
    return {name: values[runs] for name, values in settings.items()}


def moved(rows: Tensor | Sparse, device: torch.device) -> Tensor | Sparse:
    if isinstance(rows, Sparse):
        return Sparse(
            rows.starts.to(device), rows.columns.to(device), rows.values.to(device), rows.width
        )
    return rows.to(device)
