"""The format of a state dict: what it says of its learner, and the checks before a load."""

import json
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchbudget.core.errors import UsageError

STATE_FORMAT = 2


class StateError(UsageError, RuntimeError):
    """A state that does not suit the learner. torch raises RuntimeError for its own such checks."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause.removesuffix(_UNCHANGED) + _UNCHANGED)


_UNCHANGED = " Nothing was loaded."


class Identity(NamedTuple):
    """Format 2 stores this as JSON, in the bytes of the tensor ``learner``."""

    name: str
    version: int
    n_features: int
    options: dict[str, Any]  # those that all runs share; None stands for the state's own
    feature_names: list[str] | None


def header(identity: Identity) -> dict[str, Tensor]:
    text = bytearray(json.dumps(identity._asdict()).encode())
    return {
        "format_version": torch.tensor(STATE_FORMAT, device="cpu"),
        "learner": torch.frombuffer(text, dtype=torch.uint8).clone(),
    }


def take_identity(state: dict[str, Any], own: Identity) -> Identity:
    """Take the header out of a state, and return its identity if it is this learner's."""
    for name, value in state.items():
        if not isinstance(value, Tensor) or value.layout != torch.strided or value.is_meta:
            raise StateError(f"{name} must be a dense tensor that holds values.")
    if (version := int(state.pop("format_version", 1))) > STATE_FORMAT:
        raise StateError(
            f"this state has format {version}, from a newer torchbudget; "
            f"this release reads formats up to {STATE_FORMAT}. Upgrade torchbudget."
        )
    if version == 1 and "learner" not in state:  # it names nothing, so only shapes can be checked
        return own._replace(version=1, feature_names=None)
    try:
        saved = Identity(**json.loads(bytes(state.pop("learner").tolist())))
    except (KeyError, TypeError, ValueError) as error:
        raise StateError("this state's `learner` entry is missing or damaged.") from error
    _check_same(saved, own)
    return saved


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
        if value is not None and (theirs := saved.options.get(name, value)) != value:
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


def check_range(state: Mapping[str, Tensor], name: str, least: int, most: int = 2**63 - 1) -> None:
    """Refuse counts or indices that would take a kernel outside its arrays."""
    values = state[name]
    values = values if values.is_floating_point() else values.long()  # int8 would wrap the bounds
    if ((values < least) | (values > most)).any():
        raise StateError(f"this state is damaged: {name} is not from {least:,} to {most:,}.")
