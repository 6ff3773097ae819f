"""What a pool's runs are made of: their ledger as buffers, and their models, a tile at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchbudget.core import memory, saving
from torchbudget.core.classes import Coding
from torchbudget.core.errors import UsageError
from torchbudget.core.guard import Uninterrupted
from torchbudget.core.learner import Footprint, Learner
from torchbudget.core.settings import Domain
from torchbudget.pool import checks, draws, parts, variance
from torchbudget.pool.kept import Kept, tile_bytes
from torchbudget.pool.ledger import EMPTY, GIVEN, PENDING, Ledger
from torchbudget.pool.models import LeastSquares
from torchbudget.pool.models.base import PoolModel, Settings
from torchbudget.pool.picking import Round
from torchbudget.pool.strategies import Auto, Margin, Random, strategy_class

_LEDGER = ("ledger_rows", "ledger_labels", "ledger_standing")


class PoolRuns(Learner):
    """The features follow from the pool and the models from the ledger, so only that is saved."""

    _resizable = _LEDGER
    _common = ("pool_digest", "class_rows")

    n_rows: int
    n_classes: int | None
    audit: Tensor
    max_labels: Tensor
    pool_digest: Tensor
    class_rows: Tensor  # if they were given
    bound_model: PoolModel  # the kind of model, with the pool's rows
    strategy: Any  # as it was given, and so is the model
    model: Any
    edition = 2  # a sweep that release 0.1 began sets 1, and so goes on picking as it did

    def fitted(self, runs: Tensor | slice = slice(None)) -> Any:
        """Return the models of these runs, as ``quality.Fitted`` describes them."""
        with self._working():
            recall = partial(self._kept.recall, self._run_numbers[runs].tolist())
            labels = self._ledger.of_runs(runs).labelled()
            return self.bound_model.fit(labels, self._settings(runs), recall)

    def prepare(self, runs: Any) -> None:
        """Train these runs' probes or networks now, so that a later prediction is quick."""
        with self._working():
            for tile in self._tiles(self._run_numbers[runs]):
                getattr(self.fitted(tile), "weights", None)

    def _start(self, model: PoolModel, digests: list[list[int]]) -> None:
        self.bound_model, self._digests = model, digests
        self.register_buffer("pool_digest", self.seed.new_tensor(digests[0], dtype=torch.uint8))
        for name, dtype in zip(_LEDGER, (torch.int64, torch.float64, torch.int8), strict=True):
            self._add_state(name, 0, dtype=dtype)

    def _run_domains(self) -> dict[str, Domain]:
        own = parts.parameters_for(self.strategy, self.model)
        return {name: domain for name, (_, domain) in own.items()} | super()._run_domains()

    def _settings(self, runs: Tensor | slice) -> Settings:
        return {name: self.get_buffer(name)[runs] for name in self._run_domains()}

    @property
    def _ledger(self) -> Ledger:
        with self._lock:
            return Ledger(*(getattr(self, name) for name in _LEDGER))

    @property
    def _kept(self) -> Kept:
        kept: Kept = self._prepared.setdefault("kept", Kept())
        return kept

    @contextmanager
    def _working(self) -> Iterator[None]:
        no_autocast = torch.autocast(self.device.type, enabled=False)
        with self._lock, no_autocast, self._own_mode(), torch.no_grad():
            yield

    def _commit(self, ledger: Ledger, coding: Coding | None) -> None:
        self._require_room(ledger.rows.shape[1])
        with Uninterrupted():
            self._buffers.update(zip(_LEDGER, ledger, strict=True))
            self._coding = coding
            self.examples_seen.copy_(ledger.labels.isfinite().sum(1))
            self._state_changed()

    def _require_room(self, n_entries: int) -> None:
        if (most := self.bound_model.most_labels) and n_entries > most:
            raise UsageError(
                f"a pool of sparse rows takes up to {most:,} labels, and this would "
                f"make {n_entries:,}. For more, give it dense rows, such as LSA components."
            )

    def _state_changed(self) -> None:
        self._kept.notes.pop("predictor", None)

    def _moved(self) -> None:
        self.bound_model = self.bound_model.to(self.device)

    @property
    def _run_numbers(self) -> Tensor:
        return torch.arange(self.n_runs, device=self.device)

    def _tiles(self, runs: Tensor | None = None, more: int = 0) -> tuple[Tensor, ...]:
        """Return the runs in groups whose work fits in memory, with ``more`` entries to come."""
        n_bytes = self.bound_model.run_bytes(self._ledger.rows.shape[1] + more)
        memory.require(n_bytes, self.device, "one run's fit to its labels")
        runs = self._run_numbers if runs is None else runs
        size = max(1, tile_bytes(self.device) // n_bytes)
        return runs.split(size // 16 * 16 or size) if len(runs) else ()  # a probe predicts by 16s

    def _fits(self) -> Iterator[Any]:
        return map(self.fitted, self._tiles())

    def _affordable(self, counts: Tensor) -> Tensor:
        asked, entries = self._ledger.n_asked, self._ledger.n_entries
        return counts.minimum(self.max_labels - asked).minimum(self.n_rows - entries).clamp_min(0)

    def _asking(self, counts: Tensor) -> tuple[Ledger, Tensor]:
        """Return the ledger with these many more rows asked for, and those rows."""
        ledger, entries, counts = self._ledger, self._ledger.n_entries, self._affordable(counts)
        self._require_room(int((entries + counts).max()))
        is_random = strategy_class(self.strategy) is Random
        audited = counts if is_random else draws.part_of(counts, self.audit, ledger)
        rows = counts.new_full((self.n_runs, most := int(counts.max())), -1)
        places = entries[:, None] + torch.arange(most, device=self.device)
        for runs in self._tiles(counts.nonzero()[:, 0], most):
            tile, rest = ledger.of_runs(runs), (counts - audited)[runs]
            tile = draws.at_random(tile, self.seed[runs], audited[runs], self.n_rows)
            tile = self._picking(tile, runs, rest) if rest.any() else tile
            rows[runs] = pad(tile.rows, (0, most), value=-1).gather(1, places[runs])
        return ledger.asking(rows), rows

    def _picking(self, tile: Ledger, runs: Tensor, counts: Tensor) -> Ledger:
        strategy, model, fit = strategy_class(self.strategy), self.bound_model, self.fitted(runs)
        is_ours, seed = isinstance(model, LeastSquares), self.seed[runs]
        if is_ours and strategy is Margin and self.edition == 1:
            return variance.by_gap(tile, seed, counts, fit)
        later = torch.zeros_like(counts)
        if is_ours and strategy is Auto:
            later = counts * (tile.n_entries >= variance.n_covering(fit) * (self.edition > 1))
        if (counts > later).any():
            about = self._settings(runs), runs.tolist(), self._kept
            tile = Round(tile, self.n_rows, model, fit, *about).asking(strategy, counts - later)
        if later.any():
            tile = variance.by_variance(tile, seed, later, fit, self._options["more_classes"])
        return tile

    def _check_state(self, state: dict[str, Tensor]) -> None:
        super()._check_state(state)
        if state["pool_digest"].tolist() not in self._digests:
            raise saving.StateError(
                "this state is of another pool, so its row numbers would name other rows. "
                "Build the sampler on the same rows, in the same order."
            )
        if "class_rows" in state and not self.class_rows.cpu().equal(state["class_rows"].cpu()):
            raise saving.StateError("this state has other class_rows. Build it with the same.")
        rows, labels, standing = (state[name] for name in _LEDGER)
        saving.check_shapes(state, dict.fromkeys(_LEDGER, (self.n_runs, rows.shape[1])))
        saving.check_range(state, "ledger_rows", -1, self.n_rows - 1)
        saving.check_range(state, "ledger_standing", EMPTY, GIVEN)
        ordered = rows.sort().values
        repeats = (ordered.diff() == 0) & (ordered[:, 1:] >= 0)
        stray = ((rows < 0) != (standing == EMPTY)) | ((standing <= PENDING) & ~labels.isnan())
        if repeats.any() or stray.any() or not checks.are_known(labels, self.n_classes).all():
            raise saving.StateError("this state is damaged: its ledger contradicts itself.")

    def _loaded(self, state: dict[str, Tensor], identity: saving.Identity) -> None:
        super()._loaded(state, identity)
        self.pool_digest.copy_(self.pool_digest.new_tensor(self._digests[0]))

    def _earlier_coding(self, state: dict[str, Tensor]) -> Coding | None:
        """Such a state's labels are class numbers, which a pool's own list of classes names."""
        coding = self._coding
        return coding and coding._replace(
            is_open=coding.is_open and not (state["ledger_labels"] == 0).any()
        )

    def _footprint(self, n_steps: int) -> Footprint:
        """Beside this, the pool takes its rows, and tiles that fit the ceiling on memory."""
        return Footprint(64 * n_steps + 8 * (self.n_classes or 1) * self.bound_model.width)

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
