"""The format of a state dict: what it says of its learner, and the checks before a load."""

import json
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchbudget.core.classes import MAX_CLASSES, Coding
from torchbudget.core.errors import UsageError

STATE_FORMAT = 3


class StateError(UsageError, RuntimeError):
    """A state that does not suit the learner. torch raises RuntimeError for its own such checks."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause.removesuffix(_UNCHANGED) + _UNCHANGED)


_UNCHANGED = " Nothing was loaded."


class Identity(NamedTuple):
    """A state holds this as JSON, in the bytes of the tensor ``learner``."""

    name: str
    version: int
    n_features: int
    options: dict[str, Any]  # those that all runs share; None stands for the state's own
    feature_names: list[str] | None
    coding: Coding | None = None  # from format 3; None where the target is a quantity
    format: int = STATE_FORMAT  # stored apart, as ``format_version``


class Saved(NamedTuple):
    """What ``torchbudget.load`` has to build from."""

    identity: Identity
    state: dict[str, Tensor]
    x: Any  # a pool's rows
    using: list[Any]
    dtype: torch.dtype | None
    backend: str
    device: torch.device | None  # as the caller gave it
    is_wrapped: bool = False  # in a OneVsRest

    def own(self, name: str) -> Any:
        """Return the user's class or function that the state calls by this name."""
        for thing in self.using:
            if name_of(thing) == name:
                return thing
        raise StateError(f"it needs your own {name!s:.80}. Pass it in: using=[{name!s:.80}].")


def name_of(thing: Any) -> str:
    """Return what a state calls a user's class or function."""
    thing = getattr(thing, "func", thing)  # of a functools.partial
    return getattr(thing, "__name__", type(thing).__name__)


def header(identity: Identity) -> dict[str, Tensor]:
    fields = identity._asdict()
    version, text = fields.pop("format"), bytearray(json.dumps(fields).encode())
    return {
        "format_version": torch.tensor(version, device="cpu"),
        "learner": torch.frombuffer(text, dtype=torch.uint8).clone(),
    }


def take_identity(state: dict[str, Any], own: Identity) -> Identity:
    """Take the header out of a state, and return its identity if it is this learner's."""
    for name, value in state.items():
        if not isinstance(value, Tensor) or value.layout != torch.strided or value.is_meta:
            raise StateError(f"{name} must be a dense tensor that holds values.")
    if _format_of(state) == 1 and "learner" not in state:  # so only shapes can be checked
        saved = own._replace(version=1, feature_names=None, coding=None, format=1)
    else:
        saved = read_identity(state)
        _check_same(saved, own)
    for name in ("format_version", "learner"):
        state.pop(name, None)
    return saved


def read_identity(state: Mapping[str, Tensor]) -> Identity:
    version = _format_of(state)
    try:
        saved = Identity(**json.loads(bytes(state["learner"].tolist())), format=version)
        if saved.coding is not None:
            saved = saved._replace(coding=Coding(tuple(saved.coding[0]), bool(saved.coding[1])))
        if _is_sound(saved):
            return saved
    except (KeyError, IndexError, TypeError, ValueError, RecursionError):
        pass
    raise StateError("this state's `learner` entry is missing or damaged.")


def _format_of(state: Mapping[str, Tensor]) -> int:
    versions = state["format_version"].flatten().tolist() if "format_version" in state else [1]
    if len(versions) != 1 or not versions[0] >= 1:
        raise StateError("this state's `format_version` entry is damaged.")
    if versions[0] > STATE_FORMAT:
        raise StateError(
            f"this state has format {versions[0]}, from a newer torchbudget; "
            f"this release reads formats up to {STATE_FORMAT}. Upgrade torchbudget."
        )
    return int(versions[0])


def _is_sound(saved: Identity) -> bool:
    if not all(map(isinstance, saved, (str, int, int, dict))):
        return False
    names, n_classes = saved.feature_names, saved.options.get("n_classes")
    if names is not None and [type(name) for name in names] != [str] * len(names):
        return False
    if names is not None and len(names) != saved.n_features:
        return False
    if saved.coding is None:
        return saved.format < 3 or not n_classes
    classes = saved.coding.classes
    kinds = set(map(type, classes))
    is_plain = kinds == {str} or kinds <= {bool, int, float}
    return is_plain and 0 < len(set(classes)) == (n_classes or len(classes)) <= MAX_CLASSES


def _check_same(saved: Identity, own: Identity) -> None:
    if saved.name != own.name:
        raise StateError(f"this state is of {saved.name}, but the learner is {own.name}.")
    if saved.version > own.version:
        raise StateError(
            f"this state is of version {saved.version} of {own.name}, from a newer torchbudget, "
            f"and this is version {own.version}. Upgrade torchbudget."
        )
    if saved.n_features != own.n_features:
        raise StateError(
            f"size mismatch: the state has n_features = {saved.n_features}, "
            f"and this learner {own.n_features}."
        )
    for name, value in json.loads(json.dumps(own.options)).items():
        # A switch that a state does not know was off.
        theirs = saved.options.get(name, False if value is True else value)
        if isinstance(value, dict) and saved.format < 3:  # it kept a Series' values alone
            value = list(value.values())
        if value is not None and theirs != value:
            raise StateError(
                f"the state has {name} = {theirs!r:.80}, and this learner {value!r:.80}. "
                "Build it with the state's options."
            )


def check_keys(state: Collection[str], wanted: Collection[str]) -> None:
    faults = {
        "Missing": [name for name in wanted if name not in state],
        "Unexpected": [name for name in state if name not in wanted],
    }
    if said := [f"{kind} key(s): {', '.join(keys)}." for kind, keys in faults.items() if keys]:
        raise StateError(f"this state is not this learner's. {' '.join(said)}")


def check_shapes(state: Mapping[str, Tensor], shapes: Mapping[str, Any]) -> None:
    """A length of None in a shape is free."""
    for name, shape in shapes.items():
        found = state[name].shape
        if len(found) != len(shape) or any(
            n not in (None, m) for n, m in zip(shape, found, strict=True)
        ):
            raise StateError(
                f"size mismatch for {name}: the state has {list(found)} and this learner "
                f"{list(shape)}. Build it with the same features, runs and options."
            )


def check_range(
    state: Mapping[str, Tensor], name: str, least: int, most: float = 2**63 - 1
) -> None:
    """Refuse counts or indices that would take a kernel outside its arrays."""
    values = state[name]
    values = values if values.is_floating_point() else values.long()  # int8 would wrap the bounds
    if ((values < least) | (values > most)).any():
        raise StateError(f"this state is damaged: {name} is not from {least:,} to {most:,}.")
