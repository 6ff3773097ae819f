"""Label a pool of rows, a batch at a time."""

from functools import partial
from typing import Any, Unpack

import torch
from torch import Tensor

from torchbudget.core import inputs
from torchbudget.core.errors import UsageError, warn
from torchbudget.core.learner import LearnerOptions
from torchbudget.core.settings import CAP, Domain, PerRun, SettingError
from torchbudget.pool import checks, picking, quality
from torchbudget.pool.auto.features import describe_pool
from torchbudget.pool.auto.model import class_counts
from torchbudget.pool.ledger import Ledger, places_of, stacked, taken
from torchbudget.pool.runs import PoolRuns

STRATEGIES = ("auto", "margin", "random")
MAX_CLASSES = 4096
_RARE = 0.1  # of an equal share of the pool
_SHARE = Domain("must be a share from 0 to 1.", lambda v: 0 <= v <= 1)


class PoolSampler(PoolRuns):
    """Choose which rows of a pool to label, and learn from their labels.

    Args:
        x: The pool, [rows, features], dense or sparse and in any units.
        n_classes: The labels are class numbers below this. None means a real target.
        strategy: "auto", or a control: "margin" (the smallest gap) or "random".
        audit: The share of picks made at random, from which ``accuracy`` is estimated.
        max_labels: A hard cap on the rows asked for.
    """

    _family = "labels"
    _domains = {"audit": _SHARE, "max_labels": CAP}
    _budgets = ("max_labels",)
    _default_dtype = torch.float64
    _expects_more_classes = False  # than n_classes: `pick` knows only those that have turned up

    audit: Tensor
    max_labels: Tensor

    def __init__(
        self,
        x: Any,
        n_classes: int | None = None,
        *,
        strategy: str = "auto",
        audit: PerRun = 0.0,
        max_labels: PerRun = None,
        **options: Unpack[LearnerOptions],
    ) -> None:
        if n_classes is not None:
            n_classes = checks.whole_number("n_classes", n_classes, 2, MAX_CLASSES)
        if strategy not in STRATEGIES:
            raise SettingError("strategy", strategy, f"must be one of {', '.join(STRATEGIES)}.")
        if strategy == "margin" and not n_classes:
            raise SettingError("strategy", strategy, "needs classes: give n_classes.")
        names, x = inputs.column_names(x), checks.table(x)
        if not 1 <= len(x) <= checks.MAX_ROWS:
            raise UsageError(f"a pool has 1 to {checks.MAX_ROWS:,} rows, but x has {len(x):,}.")
        super().__init__(x.shape[1], {"audit": audit, "max_labels": max_labels}, **options)
        self.n_rows, self.n_classes, self.strategy = len(x), n_classes, strategy
        self.feature_names = names
        self._options = {"n_rows": len(x), "n_classes": n_classes or 0, "strategy": strategy}
        with self._working():
            rows = checks.finite_rows(x, self.device)
            self._start(describe_pool(rows, not n_classes, self.device), checks.fingerprint(rows))

    @property
    def labels_queried(self) -> Tensor:
        """The rows asked for, [runs], answered or not. Labels that came unasked are free."""
        return self._ledger.n_asked

    @property
    def pending(self) -> Tensor:
        """The rows asked for and not yet told, [runs, n], padded with -1."""
        return self._ledger.pending()

    @property
    def labels(self) -> Tensor:
        """Each row's label, [runs, rows], or NaN."""
        rows, labels, _ = self._ledger
        table = labels.new_full((self.n_runs, self.n_rows + 1), torch.nan)
        return table.scatter_(1, rows + 1, labels)[:, 1:]

    @property
    def status(self) -> list[str]:
        """For each run "ok", or "stalled" while it has labels and a class is not among them."""
        if not self.n_classes:
            return ["ok"] * self.n_runs
        counts = class_counts(self._ledger.labelled(), self.n_classes)
        return ["stalled" if f else "ok" for f in (counts.any(1) & ~counts.all(1)).tolist()]

    def ask(self, n: int) -> Tensor:
        """Return the next rows to label, [runs, n]. None was asked for or told before.

        There are fewer when the pool or ``max_labels`` runs out, and -1 pads a run that has fewer
        than another.
        """
        n = checks.whole_number("n", n, 0)
        with self._working():
            ledger, rows = self._asking(torch.full_like(self.seed, n))
            self._commit(ledger)
            return rows

    def tell(self, rows: Any, labels: Any) -> None:
        """Take labels, in any order: answers, corrections, or those of rows never asked for.

        Args:
            rows: [runs, n], or [n] for the same rows in every run. -1 is ignored.
            labels: The same shape. NaN or None means that the row could not be labelled.
        """
        with self._working():
            rows = torch.atleast_1d(checks.row_numbers(rows, self.n_rows, self.device))
            labels = torch.atleast_1d(checks.label_values(labels, "labels", self.device))
            n = rows.shape[-1]
            if not {rows.shape, labels.shape} <= {(n,), (1, n), (self.n_runs, n)}:
                raise UsageError(
                    f"rows and labels must each be [n] or [{self.n_runs}, n], but they are "
                    f"{list(rows.shape)} and {list(labels.shape)}."
                )
            rows, labels = rows.expand(self.n_runs, n), labels.expand(self.n_runs, n)
            checks.require_known(labels[rows >= 0], "labels", self.n_classes)
            self._commit(self._ledger.told(rows, labels))

    def learn(  # type: ignore[override]
        self, y: Any, n_labels: int | None = None, batch: int = 10, *, until_settled: bool = False
    ) -> None:
        """Simulate ``ask`` and ``tell`` until ``n_labels`` rows have been asked for in all.

        Args:
            y: [rows] or [runs, rows]. Only the labels asked for have any effect.
            n_labels: Default: ``max_labels``, or else the whole pool.
            batch: The rows asked for at a time.
            until_settled: Stop each run early, once it has ``settled``.
        """
        y = checks.label_values(y, "y", self.device)
        if y.shape not in ((self.n_rows,), (self.n_runs, self.n_rows)):
            raise UsageError(
                f"y must hold a label for each of the pool's {self.n_rows:,} rows, but it is "
                f"{list(y.shape)}. A pool has its rows already: call learn(y, n_labels)."
            )
        checks.require_known(y, "y", self.n_classes)
        goal = self.n_rows if n_labels is None else checks.whole_number("n_labels", n_labels, 0)
        batch = checks.whole_number("batch", batch, 1)
        while True:
            with self._working():
                counts = (goal - self.labels_queried).clamp(0, batch)
                ledger, rows = self._asking(counts * ~self.settled() if until_settled else counts)
                if not rows.shape[1]:
                    return
                labels = y.expand(self.n_runs, -1).gather(1, rows.clamp_min(0))
                self._commit(ledger.told(rows, labels))

    def forward(self, x: Any) -> Tensor:
        """Return margins about ±1, [n, runs, classes]; for a real target, [n, runs]."""
        margins = self._outputs(x, as_probabilities=False)
        return 2 * margins + (2 / self.n_classes - 1) if self.n_classes else margins[..., 0]

    def predict_proba(self, x: Any) -> Tensor:
        """Return probabilities, [n, runs, classes]."""
        self._require_classes("predict_proba")
        return self._outputs(x, as_probabilities=True)

    def accuracy(self) -> quality.Accuracy:
        """Return the accuracy on the pool and its 95% interval: estimate, low, high, [runs] each.

        With no audited row to go by, it warns, and the estimate is NaN.
        """
        self._require_classes("accuracy")
        found = self._audit()
        result = quality.interval(found, self.n_rows)
        if n_blind := int(result.estimate.isnan().sum()):
            warn(
                f"there is no audit to go by in {n_blind} of {self.n_runs} runs: picked rows are "
                "the hard ones, and do not show the accuracy. Build the pool with audit=0.1."
            )
        if self._has_rare_class(found).any():
            warn(
                "a class is rare in this pool, so accuracy says little: a model that never "
                "predicts that class would score nearly as well. Check its recall and precision."
            )
        return result

    def stability(self) -> Tensor:
        """Return how little the latest labels changed the predictions on the pool, [runs].

        1 is no change. It is NaN before 100 labels, and while one class is predicted throughout.
        """
        with self._working():
            return torch.cat([quality.stability(model) for _, model in self._models()])

    def settled(self) -> Tensor:
        """Return the stopping signal, [runs]: every class is seen, and ``stability`` is high."""
        with self._working():
            has_all = torch.tensor([status == "ok" for status in self.status], device=self.device)
            return has_all & (self.stability() >= quality.SETTLED)

    def extra_repr(self) -> str:
        about = f"n_rows={self.n_rows}, n_features={self.n_features}, n_classes={self.n_classes}"
        return f"{about}, n_runs={self.n_runs}, strategy={self.strategy!r}"

    def _asking(self, counts: Tensor) -> tuple[Ledger, Tensor]:
        """Return the ledger with these many more rows asked for, and those rows."""
        ledger = self._ledger
        asked, entries = ledger.n_asked, ledger.n_entries
        counts = counts.minimum(self.max_labels - asked).minimum(self.n_rows - entries).clamp_min(0)
        self._require_room(int((entries + counts).max()))
        share = torch.ones_like(self.audit) if self.strategy == "random" else self.audit
        audited = picking.part_of(counts, share, ledger)
        by_variance = partial(picking.by_variance, expects_more_classes=self._expects_more_classes)
        pick = picking.by_margin if self.strategy == "margin" else by_variance
        tiles = []
        for runs in self._tiles(int(counts.max())):
            tile, seed, rest = ledger.of_runs(runs), self.seed[runs], (counts - audited)[runs]
            if audited[runs].any():
                tile = picking.at_random(tile, seed, audited[runs], self.n_rows)
            if rest.any():
                tile = pick(tile, seed, rest, self._model(runs))
            tiles.append(tile.rows)
        rows = stacked(tiles, -1)
        is_new = torch.arange(rows.shape[1], device=self.device) >= entries[:, None]
        rows = taken(rows, places_of(is_new & (rows >= 0)), -1)
        return ledger.asking(rows), rows

    def _outputs(self, x: Any, as_probabilities: bool) -> Tensor:
        x = inputs.as_tensor(inputs.in_order(x, self.feature_names), "x")
        inputs.check_width(x, self.n_features)
        table = x.reshape(-1, self.n_features) if x.layout == torch.strided else checks.table(x)
        with self._working():
            rows, predictor = checks.finite_rows(table, self.device), self._predictor()
            outputs = torch.cat([predictor(part) for part in self._pool.mapping.in_parts(rows)])
            if as_probabilities:
                outputs = predictor.probabilities(outputs)
        shape = (*x.shape[:-1], *outputs.shape[1:])
        return outputs.reshape(shape).to(torch.promote_types(x.dtype, self.dtype))

    def _audit(self) -> quality.Audit:
        with self._working():
            tiles = [
                quality.audit(model, self._ledger.of_runs(runs), self.seed[runs])
                for runs, model in self._models()
            ]
            found = quality.Audit(*map(torch.cat, zip(*tiles, strict=True)))
            # With no audit, a picked row that comes first in the random order is no sample.
            has_audit = (self.audit > 0) | (self.strategy == "random") | (found.n_sampled >= 10)
            sample = (part * has_audit for part in found[:2])
            return quality.Audit._make([*sample, *found[2:]])

    def _has_rare_class(self, found: quality.Audit) -> Tensor:
        return (found.rarest < _RARE * self.n_rows / (self.n_classes or 1)) & (found.n_labelled > 0)

    def _require_classes(self, name: str) -> None:
        if not self.n_classes:
            raise UsageError(f"{name} is for classes, but this pool was built with no n_classes.")
