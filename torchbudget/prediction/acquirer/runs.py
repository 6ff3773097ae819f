"""The Acquirer's runs: their parameters and state, and the readers that they share."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, Self

import torch
from torch import Tensor

from torchbudget.core import saving
from torchbudget.core.classes import Coding
from torchbudget.core.devices import device_for
from torchbudget.core.settings import Domain, PerRun, SettingError
from torchbudget.prediction import read_policy
from torchbudget.prediction.acquirer import state as states
from torchbudget.prediction.acquirer.belief import Belief
from torchbudget.prediction.acquirer.reader import Reader, Rule
from torchbudget.prediction.acquirer.table import Table
from torchbudget.prediction.base import SHARED_LAYOUT, Predictor, State
from torchbudget.user_code import own

_CONFIDENCE = Domain(
    "must be a probability above 0, or None.", lambda v: 0 < v <= 1, False, torch.inf
)
_ROWS_FOR_AN_ORDER = 400


@contextlib.contextmanager
def on_the_host() -> Iterator[None]:
    """Fitting runs there, with no autocast, so that it gives the same model for any device."""
    is_default = torch.get_default_device().type == "cpu"
    with (
        contextlib.nullcontext() if is_default else torch.device("cpu"),
        torch.autocast("cpu", enabled=False),
    ):
        yield


class AcquirerRuns(Predictor):
    _domains = {"confidence": _CONFIDENCE}
    _budgets = ("losses",)
    _spending_rules = ("confidence",)
    _contestants = ("policy",)
    _lists = ("losses",)
    _takes_any_parameter = True
    _layout = SHARED_LAYOUT | states.LAYOUT

    policy: Any
    confidence: Tensor
    categories: Tensor
    span: Tensor
    losses: Tensor  # [true, predicted], or empty
    order: Tensor  # [models, features], for the fixed policy
    openers: Tensor
    _beliefs: dict[int, Belief]  # their tables are several times the state's size

    def set_budget(self, **budgets: PerRun) -> None:
        """Change ``k``, ``budget`` or ``confidence``, for all runs or each. None lifts one."""
        self._check_suits_a_quantity(confidence=budgets.get("confidence"))
        super().set_budget(**budgets)

    def select(self, runs: int | Sequence[int] | Tensor) -> Self:
        """Return an Acquirer of these runs, which shares the fitted tables."""
        chosen = super().select(runs)
        chosen._beliefs = self._beliefs
        return chosen

    def _start(
        self,
        n_features: int,
        settings: dict[str, PerRun],
        policy: Any,
        parameters: dict[str, PerRun],
        device: torch.device,
        n_models: int = 1,
    ) -> None:
        self.__dict__["policy"] = read_policy.checked(policy)
        if not isinstance(policy, str):
            own.refuse_clashes(
                policy, {*read_policy.INPUTS, *self._reserved_names(), *self._layout}
            )
            read_policy.inputs_of(policy)
            settings = settings | own.take_parameters(policy, parameters, settings)
        elif parameters:
            raise TypeError(f"Acquirer has no parameter {next(iter(parameters))!r}.")
        Predictor.__init__(self, n_features, settings, device, n_models)
        self._options = {"policy": policy if isinstance(policy, str) else saving.name_of(policy)}
        self._beliefs = {}

    def _check_suits_a_quantity(self, **settings: Any) -> None:
        if self._coding is not None:
            return
        for name, value in settings.items():
            if value is not None:
                raise SettingError(name, value, "that is for classes, and y is a quantity.")
        if not isinstance(self.policy, str) and "probabilities" in read_policy.inputs_of(
            self.policy
        ):
            raise own.LearnerError(
                self.policy, "scores", "names probabilities, but y is a quantity."
            )

    def _fix_orders(self, rows: Tensor | None) -> None:
        """Find each model's one order, on some training rows or else on imagined ones."""
        orders = []
        for model in range(int(self.model.max()) + 1):
            reader = self._reader(model, Rule(2**62, torch.inf), None)
            if rows is None:
                assert reader.belief.normal
                some = reader.belief.normal.imagine(_ROWS_FOR_AN_ORDER, self.n_features)
            else:
                shuffled = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))
                some = rows[shuffled[:_ROWS_FOR_AN_ORDER]].to(self.device)
            orders.append(reader.one_order(some))
        self._hold({"order": torch.stack(orders)})

    def _table(self) -> Table:
        if "table" not in self._prepared:
            table = Table.from_bytes(self.feature_names, self.n_features, self.categories)
            self._prepared["table"] = table
        return self._prepared["table"]

    def _losses(self) -> Tensor | None:
        return self.losses if len(self.losses) else None

    def _reader(self, model: int, rule: Rule, losses: Tensor | None) -> Reader:
        if model not in self._beliefs:
            with self._own_mode():
                self._beliefs[model] = states.belief_of(self._buffers, model, self._coding is None)
        order = self.order[model] if len(self.order) else None
        return Reader(self._beliefs[model], self._price_list(), rule, self.openers, losses, order)

    def _sharing_reads(self) -> list[tuple[Reader, Tensor]]:
        """Group the runs that read in the same order, and differ only in where they stop."""
        names = list(self._policy_domains())
        settings = [
            getattr(self, name).tolist() for name in ("model", "k", "budget", "seed", *names)
        ]
        if self._prepared.get("settings") != settings:
            probe = self._reader(settings[0][0], Rule(0, 0, self.policy), self._losses())
            groups: dict[tuple[int, Rule], list[int]] = {}
            for run, (model, k, budget, seed, *values) in enumerate(zip(*settings, strict=True)):
                limits = (max(settings[1]), max(settings[2])) if probe.is_plain else (k, budget)
                own_values = tuple(zip(names, values, strict=True))
                rule = Rule(*limits, self.policy, own_values, seed * probe.draws)
                groups.setdefault((model, rule), []).append(run)
            readers = [
                (self._reader(*key, self._losses()), self.k.new_tensor(runs))
                for key, runs in groups.items()
            ]
            self._prepared.update(settings=settings, readers=readers)
        return self._prepared["readers"]

    # Standing on Runs.

    def _policy_domains(self) -> dict[str, Domain]:
        return {} if isinstance(self.policy, str) else own.domains(self.policy)

    def _run_domains(self) -> dict[str, Domain]:
        return self._all_domains() | self._policy_domains()

    def _made_for(self, saved: saving.Saved) -> Self:
        name = saved.identity.options["policy"]
        policy = name if name in read_policy.BUILT_IN else saved.own(name)
        settings = dict.fromkeys(self._all_domains()) | self._settings_in(saved.state)
        self._start(saved.identity.n_features, settings, policy, {}, device_for(saved.device))
        return self.to(saved.dtype or self.dtype)

    @classmethod
    def _from_format_1(cls, old: State, identity: saving.Identity) -> tuple[State, saving.Identity]:
        kept = {name: old[name] for name in (*SHARED_LAYOUT, "k", "budget", "confidence")}
        coding = Coding(tuple(range(len(old["class_counts"]))))
        with on_the_host():
            new = kept | states.from_format_1(old)
        return new, identity._replace(options={"policy": "auto"}, coding=coding)

    def _take(self, state: State, identity: saving.Identity) -> None:
        self._incoming = identity.coding and len(identity.coding.classes)
        super()._take(state, identity)

    def _check_state(self, state: State) -> None:
        super()._check_state(state)
        states.check(state, self._incoming)
        if self.policy == "fixed" and len(state["order"]) <= state["model"].max():
            raise saving.StateError("this state is damaged: it lacks the fixed order.")

    def _state_changed(self) -> None:
        self._beliefs = {}

    def _moved(self) -> None:
        self._beliefs = {}

    def _attributes(self) -> dict[str, Any]:
        return super()._attributes() | {"_beliefs": {}}
