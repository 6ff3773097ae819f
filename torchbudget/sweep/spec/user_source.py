"""Rows from a user's function, or from a tuple of tensors. They are used as they are given."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, get_args
from weakref import WeakValueDictionary

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torchbudget.core import inputs
from torchbudget.data.source import DataError, Dataset, Source, Task
from torchbudget.data.targets import (
    FEW_CLASSES,
    Numbered,
    Target,
    as_task,
    decide_target,
    label_text,
)
from torchbudget.sweep.spec.writing import choices, shown
from torchbudget.user_code import finding
from torchbudget.user_code.probes import global_generators_from
from torchbudget.user_code.values import value_digest

_PARTS = ("x", "y", "x_test", "y_test")
# Each with the values that it may have, unless the function takes it.
_OPTIONS = {"task": get_args(Task), "shuffle": (True, False), "positive": None}
_TENSORS: WeakValueDictionary[tuple[str, int], Any] = WeakValueDictionary()  # for load_run

Labels = Tensor | np.ndarray  # float64, or text


class _Outline(NamedTuple):
    """What seed 0 shows of the rows of every seed."""

    n_rows: int
    n_features: int
    row_shape: tuple[int, ...]  # of images; empty for flat rows
    targets: np.ndarray  # of the training and the test rows


class UserSource(Source):
    source: str
    function: Callable[..., Any]
    code: str
    arguments: dict[str, Any]
    options: dict[str, Any]
    seeded: bool

    def columns(self) -> dict[str, str | float | bool | None]:
        values = {"source": self.source, **self.arguments, **self.options}
        return {k: ",".join(map(str, v)) if isinstance(v, list) else v for k, v in values.items()}

    @property
    def splits_by_seed(self) -> bool:
        return self.seeded

    @property
    def n_rows(self) -> int:
        return self._outline.n_rows

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self._outline.row_shape

    def fingerprint(self) -> str:
        """Digest the code and one seed's rows, which show a change in a file that it reads."""
        return value_digest((self.code, *self._rows(0)))

    def load(self, seed: int = 0, *, for_samplers: bool = False) -> Dataset:
        x, y, x_test, y_test = self._rows(seed)
        x, x_test = _flat(x), None if x_test is None else _flat(x_test)
        if x.shape[1] != self._outline.n_features:
            widths = f"{x.shape[1]} features for seed {seed} and {self._outline.n_features}"
            raise DataError(f"{self.source} gave {widths} for seed 0.")
        classes, codes, task, names = self._classes(for_samplers)
        coded = functools.partial(self._coded, classes=classes, codes=codes, seed=seed)
        return Dataset(
            *(x, coded(y), x_test, None if y_test is None else coded(y_test)),
            task=task,
            shuffle=self.options.get("shuffle", True),
            class_names=names,
            named_class=1 if "positive" in self.options else None,
        )

    @functools.cached_property
    def _outline(self) -> _Outline:
        x, y, _, y_test = self._rows(0)
        row_shape = tuple(x.shape[1:]) if x.dim() > 2 else ()
        targets = np.concatenate([y] if y_test is None else [y, y_test])
        return _Outline(x.shape[0], x.shape[1:].numel(), row_shape, targets)

    def _classes(self, for_samplers: bool) -> tuple[np.ndarray, np.ndarray, Task, tuple[str, ...]]:
        """Return the classes as they are given and as a Dataset holds them, the task and names."""
        targets, task = self._outline.targets, self.options.get("task")
        values, subject = np.unique(targets), f"the y of {self.source}"
        positive = list(map(str, np.ravel(self.options.get("positive", ()))))
        if values.tolist() in ([-1], [0], [1]):  # one of a pair stands for both
            targets = np.array([values[0] if values[0] < 1 else -1, 1])
        elif self._rules == 1 and not task and len(values) != 2 and values.dtype.kind == "f":
            are_few = 2 < len(values) <= FEW_CLASSES and not (values % 1).any()
            task = "multiclass" if are_few and for_samplers else "regression"  # it asked nothing
        task = task or ("binary" if positive else None)
        numbered: Numbered = "few" if for_samplers else "none"
        classes = decide_target(targets, task, numbered=numbered, subject=subject).classes
        each = Target(np.arange(0 if classes is None else len(classes)), classes)
        return np.array([]) if classes is None else classes, *as_task(each, task, positive, subject)

    def _coded(self, y: Labels, classes: np.ndarray, codes: np.ndarray, seed: int) -> Tensor:
        if not len(classes):
            return y if isinstance(y, Tensor) else torch.from_numpy(y.astype(np.float64))
        places = pd.Index(classes).get_indexer(np.asarray(y))
        if (places < 0).any():
            raise DataError(
                f"{self.source} gave the target {label_text(y[places.argmin()].item())} for seed "
                f"{seed}, which is none of the classes that it gave for seed 0. For real targets, "
                'set task = "regression".'
            )
        return torch.from_numpy(codes[places])

    def _rows(self, seed: int) -> tuple[Tensor, Labels, Tensor | None, Labels | None]:
        arguments = ({"seed": seed} if self.seeded else {}) | self.arguments
        call = f"{self.source}({', '.join(f'{k}={v!r}' for k, v in arguments.items())})"
        try:
            with global_generators_from(seed):
                parts = self.function(**arguments)
        except MemoryError:
            raise
        except Exception as error:
            raise DataError(f"{call} raised {finding.described(error)}") from error
        subject = call if self.code else self.source
        if not isinstance(parts, tuple | list) or len(parts) not in (2, 4):
            found = f"{len(parts)} things" if isinstance(parts, tuple | list) else type(parts)
            raise DataError(f"{subject} must give x, y, x_test and y_test, but gave {found}.")
        x, y = _pair(parts[:2], _PARTS[:2], subject)
        if all(part is None for part in parts[2:]):
            return x, y, None, None
        x_test, y_test = _pair(parts[2:], _PARTS[2:], subject)
        if x_test.shape[1:] != x.shape[1:]:
            own, other = (" × ".join(map(str, part.shape[1:])) for part in (x, x_test))
            raise DataError(f"{subject}: x has {own} features and x_test {other}.")
        if not (x_test if x_test.layout == torch.strided else x_test.values()).isfinite().all():
            raise DataError(f"{subject}: x_test holds a value that is not finite.")
        return x, y, x_test, y_test


def from_function(name: str, function: Any, code: str, keys: dict[str, Any]) -> UserSource:
    parameters = inspect.signature(function).parameters
    named = {k: p for k, p in parameters.items() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    options = {key: keys.pop(key) for key in _OPTIONS if key in keys and key not in named}
    for key, value in options.items():
        if value not in (_OPTIONS[key] or [value]):
            raise DataError(f"{key} = {shown(value)}: must be one of {shown(_OPTIONS[key])}.")
    for key, value in keys.items():
        if key == "seed":
            raise DataError(f"{name} is given each seed in turn. Set `seeds` at the top.")
        if key not in named and not takes_any:
            known = [key for key in (*named, *_OPTIONS) if key != "seed"]
            raise DataError(f"{name} takes no {key}. {choices(key, known)}")
        if not isinstance(value, str | int | float | list) or value != value:
            raise DataError(f"{key} = {shown(value)}: must be a word, a number or a list.")
    defaults = {}
    for key, parameter in named.items():
        default = parameter.default
        if isinstance(default, str | int | float) and default == default and key != "seed":
            defaults[key] = default
        elif default is parameter.empty and key not in (*keys, "seed"):
            raise DataError(f"{name} takes {key}, which is missing.")
    return UserSource(
        source=name,
        function=function,
        code=code,
        arguments=dict(sorted((defaults | keys).items())),
        options=options,
        seeded="seed" in named,
    )


def from_tensors(name: str, parts: Any, keys: dict[str, Any], recalling: bool) -> UserSource:
    """With ``recalling``, take those last given under this name. Their fingerprint will tell."""
    for index in range(len(_PARTS) * (parts is not None)):
        _TENSORS.pop((name, index), None)
        if index < len(parts) and hasattr(parts[index], "ndim"):
            _TENSORS[name, index] = parts[index]
    if parts is None and recalling and {(name, 0), (name, 1)} <= set(_TENSORS):
        parts = [_TENSORS.get((name, index)) for index in range(len(_PARTS))]
    if parts is None:
        raise DataError(f"a directory does not keep its {name}. Give them again, in a dict spec.")
    return from_function(name, lambda: parts, "", keys)


def takes_whole_numbers(function: Any, key: str) -> bool:
    parameter = inspect.signature(function).parameters.get(key)
    if parameter is None or parameter.annotation is parameter.empty:
        return parameter is not None and type(parameter.default) is int
    return parameter.annotation in (int, "int")


def _pair(parts: Any, names: tuple[str, ...], subject: str) -> tuple[Tensor, Labels]:
    try:
        x = inputs.as_tensor(parts[0], names[0]).detach().cpu()
        texts = _texts(parts[1], names[1])
        y = inputs.as_tensor(parts[1] if texts is None else np.zeros(texts.shape), names[1])
    except ValueError as error:  # NumPy's too, for rows of unequal lengths
        raise DataError(f"{subject}: {error}") from None
    if x.dim() < 2 or not x.shape.numel() or y.shape not in (x.shape[:1], (x.shape[0], 1)):
        raise DataError(
            f"{subject}: {names[0]} must be [rows, features] and {names[1]} [rows], "
            f"but they are {list(x.shape)} and {list(y.shape)}."
        )
    if x.is_complex() or y.is_complex() or not y.isfinite().all():
        raise DataError(f"{subject}: {names[0]} must be real, and {names[1]} real and finite.")
    is_pixels = x.dim() > 2 and x.dtype != torch.float64
    x = x.float() if is_pixels or x.dtype == torch.float32 else x.double()
    return x, y.detach().cpu().flatten().double().contiguous() if texts is None else texts.ravel()


def _texts(y: Any, name: str) -> np.ndarray | None:
    """Return labels that are text as their classes' names, and for others None."""
    if isinstance(y, Tensor) or (labels := np.asarray(y)).dtype.kind not in "OU":
        return None
    if pd.isna(labels).any():
        raise ValueError(f"{name} has a row with no label.")
    return np.vectorize(label_text, [object])(labels).astype(str)


def _flat(x: Tensor) -> Tensor:
    return x.flatten(1) if x.dim() > 2 else x
