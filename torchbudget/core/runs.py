"""A batch of independent runs: their parameters, their buffers, and what the class declares."""

import copy
from collections.abc import Sequence
from inspect import get_annotations
from numbers import Integral
from typing import Any, ClassVar, Literal, Self, TypeAlias

import torch
from torch import Tensor

from torchbudget.core import memory, saving
from torchbudget.core.classes import Coding, Label
from torchbudget.core.devices import Device
from torchbudget.core.errors import UsageError
from torchbudget.core.guard import Uninterrupted
from torchbudget.core.settings import SEED, Domain, PerRun, SettingError, broadcast, taking_grids
from torchbudget.core.whole import WholeModule

MAX_FEATURES = 2**27

Family: TypeAlias = Literal["attributes", "labels", "prediction"]  # what it pays for


class Runs(WholeModule):
    """Each per-run parameter, and nearly all state, is a buffer whose first axis is the run."""

    # What `description.describe` reports. A class adds to the parameters that its bases name.
    _family: ClassVar[Family]
    _algorithm_version: ClassVar[int] = 1
    _domains: ClassVar[dict[str, Domain]] = {"seed": SEED}  # the per-run parameters
    _budgets: ClassVar[tuple[str, ...]] = ()
    _spending_rules: ClassVar[tuple[str, ...]] = ()
    _contestants: ClassVar[tuple[str, ...]] = ()
    _lists: ClassVar[tuple[str, ...]] = ()

    _takes_any_parameter: ClassVar[bool] = False  # those of a user's strategy or policy

    _common: ClassVar[tuple[str, ...]] = ("_like",)  # buffers with no axis of runs

    n_features: int
    feature_names: list[str] | None  # those of the first DataFrame learnt from
    seed: Tensor
    _options: dict[str, Any]  # the shared options, which a state must match
    _coding: Coding | None = None  # None where the target is a quantity

    def __init_subclass__(cls, version: int | None = None) -> None:
        """``version`` rises when a release changes what the class computes."""
        if version is not None:
            cls._algorithm_version = version
        if "__init__" in vars(cls):
            cls.__init__ = taking_grids(cls.__init__)  # type: ignore[method-assign]

    def __init__(
        self,
        n_features: int,
        settings: dict[str, PerRun],
        dtype: torch.dtype,
        device: Device,
    ) -> None:
        if not isinstance(n_features, Integral) or not 1 <= n_features <= MAX_FEATURES:
            reason = f"must be a whole number from 1 to {MAX_FEATURES:,}."
            raise SettingError("n_features", n_features, reason)
        if not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
            raise SettingError("dtype", dtype, "must be a floating-point torch dtype.")
        super().__init__(dtype, device)
        self.n_features, self.feature_names, self._options = int(n_features), None, {}
        for name, values in broadcast(settings, self._run_domains()).items():
            self.register_buffer(name, values.to(self.device))

    @property
    def n_runs(self) -> int:
        return self.seed.shape[0]

    @property
    def classes(self) -> list[Label] | None:
        """The classes as they were given, in the order of ``predict_proba``; None for values."""
        return None if self._coding is None else list(self._coding.classes)

    def predict(self, x: Any) -> Any:
        """Return classes as they were given, or else values, [rows, runs]. Text comes in NumPy."""
        if self._coding is None or self.classes is None:
            return self(x)
        return self._coding.decode(self._decide(x))

    def predict_proba(self, x: Any) -> Tensor:
        """Return probabilities, [rows, runs, classes], in the order of ``classes``."""
        raise self._no_classes()

    @classmethod
    def rebuilt(cls, saved: saving.Saved) -> Self:
        """Return what was saved. This is ``torchbudget.load``'s way in."""
        thing = cls._blank(saved)
        thing.load_state_dict(saved.state)
        return thing

    def set_budget(self, **budgets: PerRun) -> None:
        """Change caps or rates, such as ``max_labels=40``, from now on. None lifts a cap.

        Each takes one value, or one a run. A cap counts what has been bought already.
        """
        domains, movable = self._run_domains(), self._movable()
        for name, value in budgets.items():
            if name not in movable:
                reason = f"{type(self).__name__} can change only {', '.join(movable)} once built."
                raise SettingError(name, value, reason)
        checked = broadcast(budgets, domains)
        for name, values in checked.items():
            if len(values) not in (1, self.n_runs):
                reason = f"takes one value, or one for each of the {self.n_runs} runs."
                raise SettingError(name, budgets[name], reason)
        with self._lock, self._own_mode(), Uninterrupted():
            for name, values in checked.items():
                getattr(self, name).copy_(values)
            self._prepared.clear()

    def select(self, runs: int | Sequence[int] | Tensor) -> Self:
        """Return a new learner that holds copies of these runs."""
        index = torch.atleast_1d(torch.arange(self.n_runs, device=self.device)[runs])
        if len(index) == 0:
            raise ValueError("select needs at least one run.")
        with self._lock, self._own_mode():
            buffers = dict(self.named_buffers(remove_duplicate=False))
            chosen = self._select_buffers(buffers, index)
            return copy.deepcopy(self, {id(buffers[name]): chosen[name] for name in chosen})

    def __setattr__(self, name: str, value: Any) -> None:
        old = self.__dict__.get("_buffers", {}).get(name)
        if old is None or value is old or name in self._declared("_resizable"):
            super().__setattr__(name, value)
        elif name in (domains := self._run_domains()):
            self.set_budget(**{name: domains[name].as_given(value)})
        elif isinstance(value, Tensor) and (value.shape, value.dtype) == (old.shape, old.dtype):
            with self._lock, self._own_mode():
                old.copy_(value.detach())
                self._prepared.clear()
                self._state_changed()
        else:  # a kernel would run past its end
            raise SettingError(name, value, f"must be a {old.dtype} tensor {list(old.shape)}.")

    @classmethod
    def _blank(cls, saved: saving.Saved) -> Self:
        """Return an instance that can take this state."""
        raise NotImplementedError

    @classmethod
    def _settings_in(cls, state: dict[str, Tensor]) -> dict[str, Any]:
        """Return a state's per-run parameters, as the constructor takes them."""
        domains = cls._all_domains()
        return {name: domains[name].as_given(state[name]) for name in domains if name in state}

    def _decide(self, x: Any) -> Tensor:
        """Return the place in ``classes`` of each prediction, [rows, runs]."""
        return self.predict_proba(x).argmax(-1)

    def _no_classes(self) -> UsageError:
        return UsageError(f"this {type(self).__name__} predicts a quantity, and has no classes.")

    def _earlier_coding(self, state: dict[str, Tensor]) -> Coding | None:
        """Return the coding of a state from before format 3, which does not say it."""
        return self._coding and Coding.numbered(len(self._coding.classes))

    def _select_buffers(self, buffers: dict[str, Tensor], runs: Tensor) -> dict[str, Tensor]:
        common = self._declared("_common")
        return {name: value[runs] for name, value in buffers.items() if name not in common}

    def _identity(self) -> saving.Identity:
        about = self._algorithm_version, self.n_features, self._options, self.feature_names
        return saving.Identity(type(self).__name__, *about, self._coding)

    def _check_state(self, state: dict[str, Tensor]) -> None:
        for name, domain in self._run_domains().items():
            try:
                for value in domain.as_given(state[name].unique()) if name != "seed" else ():
                    domain.check(name, value)
            except SettingError as error:
                raise saving.StateError(f"this state has {error}") from None

    def _loaded(self, state: dict[str, Tensor], identity: saving.Identity) -> None:
        self._options, self.feature_names = self._options | identity.options, identity.feature_names
        self._coding = identity.coding if identity.format >= 3 else self._earlier_coding(state)

    def _run_domains(self) -> dict[str, Domain]:
        """Return the per-run parameters. A pool's also follow from its strategy and its model."""
        return self._all_domains()

    @classmethod
    def _all_domains(cls) -> dict[str, Domain]:
        bases = reversed(cls.__mro__)
        return {name: d for base in bases for name, d in vars(base).get("_domains", {}).items()}

    @classmethod
    def _movable(cls) -> list[str]:
        """Return the parameters that may change later. No state depends on them."""
        spending = {
            *cls._declared("_budgets"),
            *cls._declared("_spending_rules"),
            *cls._own_defaults(),
        }
        return sorted((spending - {"k"} | {"warmup"}) & cls._all_domains().keys())

    @classmethod
    def _own_defaults(cls) -> dict[str, float]:
        """Return the parameters that a user's class declares."""
        return {}

    @classmethod
    def _reserved_names(cls) -> set[str]:
        """Return the names of the methods and the state, which no parameter can share."""
        return {*dir(cls), *(name for base in cls.__mro__ for name in get_annotations(base))}

    def _add_state(self, name: str, *shape: int, dtype: torch.dtype = torch.float64) -> None:
        """Register a buffer of zeros, [runs, *shape]."""
        size = torch.Size([self.n_runs, *shape])
        what = f"{type(self).__name__}'s {name} {list(size)}"
        memory.require(size.numel() * dtype.itemsize, self.device, what)
        with self._own_mode():
            self.register_buffer(name, torch.zeros(size, dtype=dtype, device=self.device))

    def _gather(self, part: Any, **given: Tensor) -> Any:
        """Fill an engine's named tuple from the buffers of the same names."""
        found = {**self._buffers, **given}
        return part(*(found[name] for name in part._fields))

    def _require_one_run(self) -> None:
        if self.n_runs != 1:
            raise ValueError(
                f"ask and tell buy data for one run, but this learner holds {self.n_runs}; "
                "take one with learner.select(run)."
            )
