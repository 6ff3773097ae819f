"""One round of a strategy on a tile of runs: what it is shown, and the rows that it picks."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from torchbudget.core import philox
from torchbudget.pool.calling import Call
from torchbudget.pool.draws import at_random, highest, uniform_draws
from torchbudget.pool.kept import Kept
from torchbudget.pool.ledger import Ledger
from torchbudget.pool.models import Network
from torchbudget.pool.models.base import PoolModel, Settings, grouped
from torchbudget.pool.nearest import nearest_taken
from torchbudget.pool.strategies import Auto
from torchbudget.pool.strategy import PoolStrategy, check_picks, check_scores, inputs_of, method_of

_LEAST = torch.finfo(torch.float64).min


@dataclass
class Round:
    """Its properties are a strategy's inputs. They follow from paid labels alone."""

    ledger: Ledger
    n_rows: int
    model: PoolModel
    fit: Any
    settings: Settings
    runs: list[int]
    kept: Kept

    @cached_property
    def probabilities(self) -> Tensor:
        return self.fit.on_pool().to(self.model.dtype)

    @cached_property
    def features(self) -> Tensor:
        return self.model.features(self.fit)

    @cached_property
    def nearest(self) -> Tensor:
        return nearest_taken(self.features, self.ledger.rows, self.runs, self.kept)

    @cached_property
    def labelled(self) -> Tensor:
        return self.ledger.is_taken(self.n_rows)

    @cached_property
    def labels(self) -> Tensor:
        table = self.ledger.label_table(self.n_rows)
        return table.nan_to_num(-1).long() if self.model.n_classes else table

    @cached_property
    def uniform(self) -> Tensor:
        draws = uniform_draws(self.ledger, self.settings["seed"], self.n_rows).to(self.model.dtype)
        return draws.clamp_max(1 - torch.finfo(draws.dtype).eps / 2)

    def asking(self, strategy: type[PoolStrategy], counts: Tensor) -> Ledger:
        """Return the ledger with the strategy's next rows."""
        names, is_blind = set(inputs_of(strategy)), torch.zeros_like(counts, dtype=torch.bool)
        if "probabilities" in names and strategy is not Auto:  # ours has a start of its own
            is_blind |= self.model.n_classes_known(self.fit) < 2
        if isinstance(self.model, Network) and not is_blind.all():  # it may have diverged
            for name in names & {"probabilities", "features", "nearest"}:
                inputs = self.probabilities if name == "probabilities" else self.features
                is_blind |= ~inputs.sum((1, 2)).isfinite()
        rows = counts.new_full((len(counts), int(counts.max())), -1)
        for n, runs in grouped(counts * ~is_blind):
            if n:
                rows[runs, :n] = self._picks(strategy, runs, n)
        seed = self.settings["seed"]
        return at_random(self.ledger.asking(rows), seed, counts * is_blind, self.n_rows)

    def _picks(self, strategy: type[PoolStrategy], runs: Tensor, n: int) -> Tensor:
        shared: dict[str, Any] = {}
        each, is_all = {}, len(runs) == len(self.runs)
        for name in inputs_of(strategy):
            if name == "n":
                shared[name] = n
            elif name == "features" and self.features.dim() == 2:
                shared[name] = self.features
            elif name in self.settings:
                each[name] = self.settings[name][runs].to(self.model.dtype)
            else:
                each[name] = getattr(self, name) if is_all else getattr(self, name)[runs]
        seed, labelled = self.settings["seed"][runs], self.labelled[runs]
        words = philox.words(seed, self.ledger.n_entries[runs] + 2**32, 1)[:, 0]
        has_picks = method_of(strategy) == "picks"
        call = Call(strategy, shared, each, words, n if has_picks else self.n_rows)
        answers = call.answers(self.kept.notes)
        if has_picks:
            check_picks(strategy, answers, labelled, seed)
            return answers
        check_scores(strategy, answers, labelled, seed)
        scores = answers.clamp_min(_LEAST).masked_fill_(labelled, -torch.inf)
        return highest(scores, torch.full_like(seed, n), seed)
