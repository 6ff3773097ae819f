"""Label a pool of rows, a batch at a time."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from torchbudget.core import inputs, saving
from torchbudget.core.devices import card_of, device_for
from torchbudget.core.errors import UsageError, warn
from torchbudget.core.settings import CAP, Domain, PerRun, broadcast, check_switch
from torchbudget.pool import checks, parts, quality
from torchbudget.pool.models import Network, model_class
from torchbudget.pool.runs import PoolRuns
from torchbudget.pool.strategies import Random, strategy_class
from torchbudget.pool.strategy import PoolStrategy

if TYPE_CHECKING:
    from torchbudget.model.model import Model

_RARE = 0.1  # of an equal share of the pool
_SHARE = Domain("must be a share from 0 to 1.", lambda v: 0 <= v <= 1)
_QUIET_SECONDS = 5  # before a loop shows its progress unasked


class PoolSampler(PoolRuns):
    """Choose which rows of a pool to label, and learn from their labels.

    Args:
        x: The pool, [rows, features], dense or sparse; for a network, rows of any shape.
        n_classes: The labels are class numbers below this; two may also be ±1 or booleans.
            With neither this nor ``classes``, the target is a quantity.
        strategy: "auto", the name of a known one, or a subclass of ``PoolStrategy``.
        model: "auto", "logistic", or ``make(n_features, n_classes)``, which returns an nn.Module.
        audit: The share of picks made at random, from which ``accuracy`` is estimated.
        max_labels: A hard cap on the rows asked for.
        classes: The classes as labels will name them, such as text.
        class_rows: [classes, features], a row that describes each, such as its name's embedding.
        more_classes: Go on searching for classes, even once ``n_classes`` have been seen.
        cache: Keep the features of ``model="auto"`` on disk, for the next pool of these rows.
        **options: ``seed``, ``dtype``, ``device``, and the strategy's and the model's parameters.
    """

    _family = "labels"
    _domains = {"audit": _SHARE, "max_labels": CAP}
    _budgets = ("max_labels",)
    _contestants = ("strategy", "model")
    _default_dtype = torch.float64
    _takes_any_parameter = True

    parameters_for = staticmethod(parts.parameters_for)

    def __init__(
        self,
        x: Any,
        n_classes: int | None = None,
        *,
        strategy: str | type[PoolStrategy] = "auto",
        model: str | Callable[..., torch.nn.Module] = "auto",
        audit: PerRun = 0.0,
        max_labels: PerRun = None,
        classes: Iterable[Any] | None = None,
        class_rows: Any = None,
        more_classes: bool = False,
        cache: bool = False,
        **options: Any,
    ) -> None:
        coding = checks.coding_for(n_classes, classes)
        n_classes = len(coding.classes) if coding else None
        parts.check_pair(strategy, model, n_classes, self._reserved_names())
        names, x = inputs.column_names(x), checks.table(x, model_class(model) is Network)
        if not 1 <= len(x) <= checks.MAX_ROWS:
            raise UsageError(f"a pool has 1 to {checks.MAX_ROWS:,} rows, but x has {len(x):,}.")
        self.strategy, self.model = strategy, model
        settings = parts.take_parameters(strategy, model, options)
        options["device"] = device_for(options.get("device"), x)
        settings |= {"audit": audit, "max_labels": max_labels}
        super().__init__(x.shape[1:].numel(), settings, **options)
        self.n_rows, self.n_classes = len(x), n_classes
        self.feature_names, self._coding = names, coding
        self._row_shape, self._came_from_host = x.shape[1:], card_of(x) is None
        self._options = {"n_rows": len(x), "n_classes": n_classes or 0}
        self._options |= parts.names_of(strategy, model)
        self._options["more_classes"] = check_switch("more_classes", more_classes)
        with self._working():
            rows = checks.finite_rows(x, self.device)
            if class_rows is not None:
                class_rows = parts.class_rows(class_rows, model, n_classes, self.n_features)
                self.register_buffer("class_rows", class_rows.to(self.device, copy=True))
            bound = parts.bound_model(model, rows, n_classes, self.device, class_rows, cache)
            self._start(bound, checks.fingerprints(rows))

    @property
    def labels_queried(self) -> Tensor:
        """The rows asked for, [runs], answered or not. Labels that came unasked are free."""
        return self._ledger.n_asked

    @property
    def pending(self) -> Tensor:
        """The rows asked for and not yet told, [runs, n], padded with -1."""
        return self._beside_x(self._ledger.pending())

    @property
    def labels(self) -> Any:
        """Each row's label, [runs, rows], or NaN. For text it is a NumPy array, with None."""
        table = self._ledger.label_table(self.n_rows)
        if self._coding is None:
            return table
        labels = self._coding.decode(table.nan_to_num(0))
        if isinstance(labels, Tensor):
            return labels.double().masked_fill(table.isnan(), torch.nan)
        return np.where(table.isnan().numpy(force=True), np.array(None), labels)

    @property
    def status(self) -> list[str]:
        """For each run "ok", "diverged" (a network), or "stalled" while a class has no label."""
        with self._working():
            seen = self._ledger.labelled().n_classes_seen.tolist()
            found = ["stalled" if 0 < n < (self.n_classes or 0) else "ok" for n in seen]
            if isinstance(self.bound_model, Network):
                flags = torch.cat([self.bound_model.diverged(fit) for fit in self._fits()]).tolist()
                found = ["diverged" if f else other for f, other in zip(flags, found, strict=True)]
            return found

    def ask(self, n: int) -> Tensor:
        """Return the next rows to label, [runs, n]. None was asked for or told before.

        There are fewer when the pool or ``max_labels`` runs out, and -1 pads a run that has fewer
        than another. They are on the host if the pool's rows were, and so can index its labels.
        """
        n = checks.whole_number("n", n, 0)
        with self._working():
            ledger, rows = self._asking(torch.full_like(self.seed, n))
            self._commit(ledger, self._coding)
            return self._beside_x(rows)

    def tell(self, rows: Any, labels: Any) -> None:
        """Take labels, in any order: answers, corrections, or those of rows never asked for.

        Args:
            rows: [runs, n], or [n] for the same rows in every run. -1 is ignored.
            labels: The same shape. NaN or None means that the row could not be labelled.
        """
        with self._working():
            rows = torch.atleast_1d(checks.row_numbers(rows, self.n_rows, self.device))
            cells, n = checks.label_cells(labels, "labels"), rows.shape[-1]
            if not {rows.shape, cells.shape or (1,)} <= {(n,), (1, n), (self.n_runs, n)}:
                raise UsageError(
                    f"rows and labels must each be [n] or [{self.n_runs}, n], but they are "
                    f"{list(rows.shape)} and {list(cells.shape)}."
                )
            rows = rows.expand(self.n_runs, n)
            labels, coding = self._encoded(cells, rows >= 0, "labels")
            self._commit(self._ledger.told(rows, labels), coding)

    def learn(  # type: ignore[override]
        self,
        y: Any,
        n_labels: PerRun = None,
        batch: int = 10,
        *,
        until_settled: bool = False,
        on_round: Callable[[Self], object] | None = None,
        progress: bool | None = None,
    ) -> None:
        """Simulate ``ask`` and ``tell`` until ``n_labels`` rows have been asked for in all.

        Args:
            y: [rows] or [runs, rows]. Only the labels asked for have any effect.
            n_labels: One number, or one a run. Default: ``max_labels``, or else the whole pool.
            batch: The rows asked for at a time.
            until_settled: Stop each run early, once it has ``settled``.
            on_round: Called with the pool after each round. It may raise, to stop there.
            progress: Show a progress bar. Default: once the loop has taken a few seconds.
        """
        parts.refuse_own_loop(type(self), PoolSampler)
        y = checks.label_cells(y, "y")
        if y.shape not in ((self.n_rows,), (self.n_runs, self.n_rows)):
            raise UsageError(
                f"y must hold a label for each of the pool's {self.n_rows:,} rows, but it is "
                f"{list(y.shape)}. A pool has its rows already: call learn(y, n_labels)."
            )
        y, coding = self._encoded(y, None, "y")
        goal = broadcast({"n_labels": n_labels}, {"n_labels": CAP})["n_labels"].to(self.device)
        if len(goal) not in (1, self.n_runs):
            raise UsageError(f"n_labels takes one number, or one for each of {self.n_runs} runs.")
        batch = checks.whole_number("batch", batch, 1)
        total = int(self._affordable(goal - self.labels_queried).max())
        delay = 0 if progress else _QUIET_SECONDS
        with tqdm(total=total, unit=" labels", delay=delay, disable=progress is False) as bar:
            while True:
                with self._working():
                    counts = (goal - self.labels_queried).clamp(0, batch)
                    ledger, rows = self._asking(
                        counts * ~self.settled() if until_settled else counts
                    )
                    if not rows.shape[1]:
                        return
                    labels = y.expand(self.n_runs, -1).gather(1, rows.clamp_min(0))
                    self._commit(ledger.told(rows, labels), coding)
                bar.update(rows.shape[1])
                if on_round:
                    on_round(self)

    def forward(self, x: Any) -> Tensor:
        """Return [n, runs, classes]: margins about ±1, or logits from a probe or a network.

        For a quantity, return its values, [n, runs].
        """
        outputs = self._outputs(x, as_probabilities=False)
        return outputs if self.n_classes else outputs[..., 0]

    def predict_proba(self, x: Any) -> Tensor:
        """Return probabilities, [n, runs, classes], in the order of ``classes``."""
        self._require_classes("predict_proba")
        return self._outputs(x, as_probabilities=True)

    def to_model(self, run: int = 0, *, encoder: str | None = None) -> "Model":
        """Return one run's model, to save and hand on. It holds none of the pool's rows.

        Args:
            encoder: The one that made the rows. The model then takes texts or images.
        """
        from torchbudget.model.from_pool import model_of_pool

        return model_of_pool(self, run, encoder=encoder)

    def to_network(self, run: int = 0) -> torch.nn.Module:
        """Return one run's trained network. For a quantity, its outputs are standardised."""
        if not isinstance(self.bound_model, Network):
            raise UsageError("to_network is for a network of your own. Use to_model.")
        with self._working():
            return self.bound_model.module(self.fitted(self._run_numbers[[run]]).weights, 0)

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
            return torch.cat([quality.stability(model) for model in self._fits()])

    def settled(self) -> Tensor:
        """Return the stopping signal, [runs]: every class is seen and none is largely missed, and
        either ``stability`` is high or the later half of the labels has hardly helped."""
        with self._working():
            has_all = torch.tensor([status == "ok" for status in self.status], device=self.device)
            return has_all & torch.cat([quality.settled(model) for model in self._fits()])

    def extra_repr(self) -> str:
        about = f"n_rows={self.n_rows}, n_features={self.n_features}, n_classes={self.n_classes}"
        strategy, model = self._options["strategy"], self._options["model"]
        return f"{about}, n_runs={self.n_runs}, strategy={strategy!r}, model={model!r}"

    @classmethod
    def _blank(cls, saved: saving.Saved) -> Self:
        if saved.x is None:
            raise UsageError("a pool's file does not hold its rows. Pass them: load(path, x).")
        options = {"model": "auto", "more_classes": False} | saved.identity.options  # of format 2
        state, (strategy, model) = saved.state, parts.named(options, saved)
        keys: dict[str, Any] = {name: state[name] for name in cls.parameters_for(strategy, model)}
        keys |= cls._settings_in(state) | {"class_rows": state.get("class_rows")}
        keys |= {"strategy": strategy, "model": model, "more_classes": options["more_classes"]}
        keys |= {"dtype": saved.dtype, "device": saved.device, "backend": saved.backend}
        x = inputs.in_order(saved.x, saved.identity.feature_names)
        return cls(x, options["n_classes"] or None, **keys)  # type: ignore[arg-type]

    def _encoded(self, cells: Any, used: Tensor | None, name: str) -> tuple[Tensor, Any]:
        is_blank = not self.examples_seen.any()
        values, coding = checks.label_values(cells, used, name, self._coding, is_blank)
        return values.to(self.device), coding

    def _beside_x(self, rows: Tensor) -> Tensor:
        return rows.cpu() if self._came_from_host else rows

    def _decide(self, x: Any) -> Tensor:
        return self._outputs(x, as_probabilities=False).argmax(-1)

    def _outputs(self, x: Any, as_probabilities: bool) -> Tensor:
        x = inputs.as_tensor(inputs.in_order(x, self.feature_names), "x")
        n_axes = len(self._row_shape)
        if n_axes == 1:
            inputs.check_width(x, self.n_features)
        elif x.shape[-n_axes:] != self._row_shape:
            raise UsageError(f"x is {list(x.shape)}, but each row must be {list(self._row_shape)}.")
        table = x.reshape(-1, *self._row_shape) if x.layout == torch.strided else checks.table(x)
        with self._working():
            rows = checks.finite_rows(table, self.device)
            outputs = self.bound_model.predict(rows, self._fits(), self._kept, as_probabilities)
        shape = (*x.shape[:-n_axes], *outputs.shape[1:])
        return outputs.reshape(shape).to(torch.promote_types(x.dtype, self.dtype))

    def _audit(self) -> quality.Audit:
        with self._working():
            tiles = [
                quality.audit(self.fitted(runs), self._ledger.of_runs(runs), self.seed[runs])
                for runs in self._tiles()
            ]
            found = quality.Audit(*map(torch.cat, zip(*tiles, strict=True)))
            # With no audit, a picked row that comes first in the random order is no sample.
            has_audit = (
                (self.audit > 0)
                | (strategy_class(self.strategy) is Random)
                | (found.n_sampled >= 10)
            )
            sample = (part * has_audit for part in found[:2])
            return quality.Audit._make([*sample, *found[2:]])

    def _has_rare_class(self, found: quality.Audit) -> Tensor:
        return (found.rarest < _RARE * self.n_rows / (self.n_classes or 1)) & (found.n_labelled > 0)

    def _require_classes(self, name: str) -> None:
        if not self.n_classes:
            raise UsageError(f"{name} is for classes, but this pool was built with no n_classes.")
