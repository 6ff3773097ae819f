"""A user's network, made afresh for each run and round, and its outputs on rows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from torchbudget.core import philox, saving
from torchbudget.core.errors import UsageError
from torchbudget.core.settings import NON_NEGATIVE, POSITIVE
from torchbudget.pool import guests
from torchbudget.pool.auto.sparse import Sparse, count_rows, dense_rows
from torchbudget.pool.kept import TILE_BYTES, Parts, tile_bytes
from torchbudget.pool.ledger import Labels
from torchbudget.pool.models import training
from torchbudget.pool.models.base import (
    ABOVE_ZERO,
    PoolModel,
    Settings,
    Trained,
    grouped,
    joined,
    of_runs,
)
from torchbudget.pool.models.training import Way

_CHUNK_BYTES = 2**24  # of the activations of the rows that are predicted at a time
_CACHE_BYTES = 2**25  # on the CPU, more runs than fit in this train no faster
_HOST = torch.device("cpu")


class Network(PoolModel):
    """Its weights are a centre and a scale for a real target, then the parameters and buffers."""

    parameters = {
        "epochs": (100, ABOVE_ZERO),
        "lr": (0.01, POSITIVE),
        "weight_decay": (0.01, NON_NEGATIVE),
    }

    def __init__(
        self, rows: Tensor | Sparse, n_classes: int | None, make: Callable[..., Any]
    ) -> None:
        super().__init__(rows, n_classes)
        self._make, self._name = make, saving.name_of(make)
        self._device = (rows.values if isinstance(rows, Sparse) else rows).device
        self._shape = torch.Size([rows.width]) if isinstance(rows, Sparse) else rows.shape[1:]
        self._ways: dict[int, Way] = {}
        with self._blamed():
            self._try_it()

    def features(self, fit: Trained) -> Tensor:
        if not self.width:
            raise UsageError(f"{self._name}'s network has no linear layer, and so no features.")
        passes = self._passes(fit.weights, self.rows, with_features=True)
        return torch.stack([features for _, features in passes]).to(self.dtype)

    def diverged(self, fit: Trained) -> Tensor:
        """Return [runs]: whether its outputs on the pool's first rows are not all finite."""
        first = torch.arange(min(count_rows(self.rows), 8), device=self._device)
        return ~self.outputs(fit.weights, self._inputs(first)).isfinite().flatten(1).all(1)

    def run_bytes(self, n_entries: int) -> int:
        outputs = count_rows(self.rows) * (2 * (self.n_classes or 1) + self.width + 6)
        return 3 * self._weight_bytes + 8 * outputs

    def train(self, labels: Labels, settings: Settings) -> Parts:
        n = labels.rows.shape[1]
        words = philox.words(settings["seed"], torch.full_like(settings["seed"], -1 - n), 2)
        groups, order = [], []
        with self._blamed():
            way = self._way(n)
            size = min(self._most_runs(n), tile_bytes(self._device) // (2 * self._work_bytes(n)))
            for _, alike in grouped(settings["epochs"]):
                for runs in alike.split(max(1, size) if way.by_vmap else 1):
                    own = Labels(*(part[runs] for part in labels))
                    groups.append(self._trained(own, of_runs(settings, runs), words[runs], way))
                    order.append(runs)
        return joined(groups, order)

    def outputs(self, weights: Parts, rows: Any) -> Tensor:
        outputs = torch.stack([outputs.T for outputs, _ in self._passes(weights, rows, False)])
        outputs = outputs.to(self.dtype)
        centre, scale = (part[:, None, None] for part in weights[:2])
        return outputs * scale.to(outputs.dtype) if self.n_classes else outputs * scale + centre

    def module(self, weights: Parts, run: int) -> nn.Module:
        """Return one run's trained network. For a real target, its outputs are standardised."""
        network = self._made(0).to(self._device).eval()
        for own, part in zip(training.state_of(network).values(), weights[2:], strict=True):
            own.detach().copy_(part[run])
        return network

    def to(self, device: torch.device) -> "Network":
        other = super().to(device)
        other._device, other._ways = device, {}
        return other

    def _way(self, n: int) -> Way:
        """Return the quickest way to train on n labels in which a run owes nothing to the others.

        Some of torch's kernels round by the number of runs, and training magnifies that. Where a
        trial shows it, float64 keeps it far below the network's own precision.
        """
        if n not in self._ways:
            way = Way(by_vmap=True, dtype=self._dtype)
            try:
                with guests.trying_vmap(self._device):
                    alone, among = (self._trial(n, k, way) for k in (1, min(3, self._most_runs(n))))
                    if not all((own == all_).all() for own, all_ in zip(alone, among, strict=True)):
                        self._trial(n, 1, way := way._replace(dtype=torch.float64))
            except (MemoryError, torch.OutOfMemoryError):
                raise
            except Exception:  # alone, a real mistake shows again
                self._trial(n, 1, way := Way(by_vmap=False, dtype=self._dtype))
            self._ways[n] = way
        return self._ways[n]

    def _trial(self, n: int, n_runs: int, way: Way) -> Parts:
        """Take two long steps in runs that are all the same."""
        rows = torch.arange(min(n, 2 * training.MOST_ROWS), device=self._device).repeat(n_runs, 1)
        labels = Labels(rows % count_rows(self.rows), (rows % (self.n_classes or 3)).double())
        ones = rows.new_ones(n_runs)
        settings = {"epochs": 2 * ones, "lr": ones, "weight_decay": 0 * ones}
        return self._trained(labels, settings, ones[:, None].repeat(1, 2) * 0x9E3779B9, way)

    def _work_bytes(self, n: int) -> int:
        return 6 * self._weight_bytes + 2 * self._row_bytes * min(n, training.MOST_ROWS)

    def _most_runs(self, n: int) -> int:
        room = _CACHE_BYTES if self._device == _HOST else TILE_BYTES["cuda"]
        return max(1, room // self._work_bytes(n))

    def _trained(self, labels: Labels, settings: Settings, words: Tensor, way: Way) -> Parts:
        first_words, targets = words[:, 0].tolist(), labels.values
        states = [training.state_of(self._made(word)) for word in first_words]
        state = {name: torch.stack([own[name].detach() for own in states]) for name in states[0]}
        state = {name: part.to(self._device) for name, part in state.items()}
        centre, scale = targets.new_zeros(len(words)), targets.new_ones(len(words))
        if not targets.shape[1]:  # with no label, every output is 0
            return centre, 0 * scale, *state.values()
        if not self.n_classes:
            centre, spread = targets.mean(1), targets.std(1, correction=0)
            scale = spread.where(spread > 0, 1)
            targets = (targets - centre[:, None]) / scale[:, None]
        lesson = training.Lesson(self._inputs, labels.rows, targets, bool(self.n_classes), words)
        with guests.seeded(first_words[0], self._device):  # a run that vmap cannot take is alone
            state = training.train(self._made(0), state, lesson, settings, way)
        return centre, scale, *state.values()

    def _passes(self, weights: Parts, rows: Any, with_features: bool) -> Iterator[Parts]:
        """Return each run's outputs and features. A pass over many rows gains nothing from vmap."""
        numbers = torch.arange(count_rows(rows), device=self._device)
        found: list[list[Parts]] = [[] for _ in weights[0]]
        with self._blamed():
            network = self._made(0).eval()
            names = list(training.state_of(network))
            for some in numbers.split(max(2, _CHUNK_BYTES // self._row_bytes)):
                x = self._inputs(some, rows)
                for parts, *own in zip(found, *weights[2:], strict=True):
                    state = dict(zip(names, own, strict=True))
                    own_x = x.clone() if self._writes else x
                    with guests.seeded(0, self._device):
                        outputs, features = training.forward(network, state, own_x, with_features)
                    parts.append((outputs.reshape(len(x), self.n_classes or 1), features))
        return (tuple(map(torch.cat, zip(*parts, strict=True))) for parts in found)

    def _inputs(self, numbers: Tensor, rows: Any = None) -> Tensor:
        x = dense_rows(self.rows if rows is None else rows, numbers.flatten())
        return x.to(self._dtype).unflatten(0, numbers.shape)

    def _made(self, word: int) -> nn.Module:
        n_features = self._shape[0] if len(self._shape) == 1 else self._shape
        on_host = nullcontext() if torch.get_default_device() == _HOST else _HOST
        with guests.seeded(word, _HOST), on_host, torch.inference_mode(False):
            network = self._make(n_features, self.n_classes or 1)
            if not isinstance(network, nn.Module):
                raise UsageError(f"{self._name} must return an nn.Module, not {network!r:.60}.")
            if any(map(nn.parameter.is_lazy, training.state_of(network).values())):
                network.eval()(torch.zeros(2, *self._shape))
        return network

    def _try_it(self) -> None:
        """Find the network's sizes, and its mistakes."""
        network = self._made(0).eval()
        state = {
            name: part.detach().to(self._device)
            for name, part in training.state_of(network).items()
        }
        learnt = [part for part in network.parameters() if part.requires_grad]
        if not learnt:
            raise UsageError(f"{self._name}'s network has no parameter to train.")
        self._dtype = learnt[0].dtype
        self.dtype = torch.promote_types(self._dtype, torch.float32)
        self._weight_bytes = sum(part.nbytes for part in state.values())
        rows = torch.arange(3, device=self._device) % count_rows(self.rows)
        with torch.inference_mode(False):  # so that x counts the writes to it
            x, wanted = self._inputs(rows).clone(), self.n_classes or 1
        with guests.seeded(0, self._device), guests.Meter(only_batched=False) as meter:
            outputs, features = training.forward(network, state, x, True)
        found = list(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
        if found not in ([3, wanted], [3] if wanted == 1 else None):
            raise UsageError(
                f"{self._name}'s network must return [rows, {wanted}], but 3 rows gave {found}."
            )
        self.width, self._writes = features.shape[1], x._version > 0
        self._row_bytes = (x.nbytes + sum(meter.sizes)) // 3
        self._way(3)

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except (UsageError, MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            cause = f"raised {type(error).__name__}: {error}"
            raise UsageError(f"the model {self._name} {cause}") from error
