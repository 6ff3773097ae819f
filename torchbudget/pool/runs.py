"""What a pool's runs are made of: their ledger as buffers, and their models, a tile at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbudget.core import memory, saving
from torchbudget.core.errors import UsageError
from torchbudget.core.guard import Uninterrupted
from torchbudget.core.learner import Footprint, Learner
from torchbudget.pool import checks
from torchbudget.pool.auto import model
from torchbudget.pool.auto.features import Pool
from torchbudget.pool.ledger import EMPTY, GIVEN, PENDING, Labels, Ledger
from torchbudget.pool.picking import MOST_CANDIDATES

MAX_SPARSE_ENTRIES = 20_000  # the dual form's time grows as their cube
_TILE_BYTES = {"cpu": 2**27, "cuda": 2**32}
_LEDGER = ("ledger_rows", "ledger_labels", "ledger_standing")


class PoolRuns(Learner):
    """The features follow from the pool and the models from the ledger, so only that is saved."""

    _resizable = _LEDGER
    _common = ("pool_digest",)

    n_rows: int
    n_classes: int | None
    pool_digest: Tensor
    _described: Pool

    def _start(self, pool: Pool, digest: Tensor) -> None:
        self._described = pool
        with self._own_mode():
            self.register_buffer("pool_digest", digest.to(self.device, copy=True))
        for name, dtype in zip(_LEDGER, (torch.int64, torch.float64, torch.int8), strict=True):
            self._add_state(name, 0, dtype=dtype)

    @property
    def _pool(self) -> Pool:
        self._described = self._described.to(self.device)
        return self._described

    @property
    def _ledger(self) -> Ledger:
        with self._lock:
            return Ledger(*(getattr(self, name) for name in _LEDGER))

    @contextmanager
    def _working(self) -> Iterator[None]:
        no_autocast = torch.autocast(self.device.type, enabled=False)
        with self._lock, no_autocast, self._own_mode(), torch.no_grad():
            yield

    def _commit(self, ledger: Ledger) -> None:
        self._require_room(ledger.rows.shape[1])
        with Uninterrupted():
            self._buffers.update(zip(_LEDGER, ledger, strict=True))
            self.examples_seen.copy_(ledger.labels.isfinite().sum(1))
            self._state_changed()

    def _require_room(self, n_entries: int) -> None:
        if self._pool.features.terms and n_entries > MAX_SPARSE_ENTRIES:
            raise UsageError(
                f"a pool of sparse rows takes up to {MAX_SPARSE_ENTRIES:,} labels, and this would "
                f"make {n_entries:,}. For more, give it dense rows, such as LSA components."
            )

    def _state_changed(self) -> None:
        self._prepared.pop("predictor", None)

    def _tiles(self, more: int = 0) -> list[slice]:
        """Return the runs in groups whose work fits in memory, with ``more`` entries to come."""
        n_bytes = self._working_bytes(self._ledger.rows.shape[1] + more)
        memory.require(n_bytes, self.device, "one run's fit to its labels")
        size = max(1, _TILE_BYTES.get(self.device.type, _TILE_BYTES["cpu"]) // n_bytes)
        return [slice(first, first + size) for first in range(0, self.n_runs, size)]

    def _working_bytes(self, n_entries: int) -> int:
        dense, _, terms = self._pool.features
        width, heads = dense.shape[1], self.n_classes or 1
        side = n_entries if terms else min(n_entries, width)
        candidates = min(self.n_rows, MOST_CANDIDATES // 2)
        rows = (2 * n_entries + candidates) * (width + 4 * heads)
        squares = 3 * side**2 + 2 * candidates**2 + 6 * min(n_entries, model.MOST_JUDGES) ** 2
        return 8 * (
            rows + squares + self.n_rows * (heads + 6) + heads * (terms.width if terms else 0)
        )

    def _models(self) -> Iterator[tuple[slice, model.Model]]:
        return ((runs, self._model(runs)) for runs in self._tiles())

    def _model(self, runs: slice) -> model.Model:
        labels = self._ledger.of_runs(runs).labelled()
        setting = self._setting(runs, model.judges(labels))
        return model.Model(self._pool.features, labels, setting, self.n_classes)

    def _setting(self, runs: slice, judges: Labels) -> Tensor:
        """Choose each run's setting, unless these same labels have chosen it already."""
        if "settings" not in self._prepared:
            shape = (self.n_runs, 2 * model.MOST_JUDGES + len(model.FIRST_SETTING))
            self._prepared["settings"] = judges.values.new_full(shape, torch.nan)
        kept = self._prepared["settings"][runs]
        room = (0, model.MOST_JUDGES - judges.rows.shape[1])
        key = torch.cat([pad(judges.rows.double(), room, value=-1), pad(judges.values, room)], 1)
        stale = (kept[:, : key.shape[1]] != key).any(1).nonzero()[:, 0]
        if len(stale):
            labels = Labels(*(part[stale] for part in judges))
            chosen = model.choose_setting(self._pool.features, labels, self.n_classes)
            kept[stale] = torch.cat([key[stale], chosen], 1)
        return kept[:, key.shape[1] :].clone()

    def _predictor(self) -> model.Predictor:
        if "predictor" not in self._prepared:
            tiles = [tile.predictor for _, tile in self._models()]
            self._prepared["predictor"] = model.Predictor.joined(tiles)
        return self._prepared["predictor"]

    def _check_state(self, state: dict[str, Tensor]) -> None:
        super()._check_state(state)
        if state["pool_digest"].tolist() != self.pool_digest.tolist():
            raise saving.StateError(
                "this state is of another pool, so its row numbers would name other rows. "
                "Build the sampler on the same rows, in the same order."
            )
        rows, labels, standing = (state[name] for name in _LEDGER)
        saving.check_shapes(state, dict.fromkeys(_LEDGER, (self.n_runs, rows.shape[1])))
        saving.check_range(state, "ledger_rows", -1, self.n_rows - 1)
        saving.check_range(state, "ledger_standing", EMPTY, GIVEN)
        ordered = rows.sort().values
        repeats = (ordered.diff() == 0) & (ordered[:, 1:] >= 0)
        stray = ((rows < 0) != (standing == EMPTY)) | ((standing <= PENDING) & ~labels.isnan())
        if repeats.any() or stray.any() or not checks.are_known(labels, self.n_classes).all():
            raise saving.StateError("this state is damaged: its ledger contradicts itself.")

    def _footprint(self, n_steps: int) -> Footprint:
        predictor = 8 * (self.n_classes or 1) * self._pool.features.dense.shape[1]
        return Footprint(17 * n_steps + 16 * model.MOST_JUDGES + predictor)

    # A pool's model is not linear in the rows, and it takes no stream.

    @property
    def _is_linear(self) -> bool:
        return False

    def _linear(self) -> tuple[Tensor, Tensor]:
        raise AttributeError("a PoolSampler has no weight: its model is not linear in the rows.")

    def __getattr__(self, name: str) -> Any:
        if name in ("weight", "bias"):  # nn.Module would hide the property's own message
            self._linear()
        return super().__getattr__(name)

    def learn_from(self, data: Any, batch_size: int = 1024) -> None:
        raise UsageError("a PoolSampler holds its rows already. Use ask and tell, or learn(y).")
