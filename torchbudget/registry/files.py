"""``save`` and ``load``: a state dict in a safetensors file, which says how to build its owner."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open

import torchbudget
from torchbudget.core import files, saving
from torchbudget.core.devices import Device, device_for
from torchbudget.core.runs import Runs
from torchbudget.core.saving import Saved, StateError
from torchbudget.labels import OneVsRest

_KIND = "torchbudget state"
_WRAPPED = "sampler."  # starts the keys of a OneVsRest
_DTYPES = {str(t): t for t in (torch.float64, torch.float32, torch.float16, torch.bfloat16)}


def save(thing: Runs | OneVsRest, path: files.StrPath) -> None:
    """Write the whole state of a learner, a pool or a predictor, atomically and with no pickle."""
    inner = thing.sampler if isinstance(thing, OneVsRest) else thing
    if not isinstance(inner, Runs):
        raise TypeError(
            f"save takes a learner, a pool or a predictor, and then a path, not {thing!r:.80}. "
            "A model for raw rows has its own method, save."
        )
    header = {
        "kind": _KIND,
        "dtype": str(inner.dtype),
        "backend": "reference" if getattr(inner, "backend", None) == "reference" else "auto",
        "is_own": not type(inner).__module__.startswith("torchbudget."),
    }
    arrays = {name: part.cpu().numpy() for name, part in thing.state_dict().items()}
    files.write_bundle(path, files.Bundle(header, arrays))


def load(
    path: files.StrPath, x: Any = None, *, using: Iterable[Any] = (), device: Device = None
) -> Any:
    """Return what ``save`` wrote. It also opens a state dict that safetensors wrote.

    Args:
        x: A pool's rows, which its state does not hold.
        using: Your own classes and networks that the file names. Nothing is ever imported.
        device: Where it is to live. Default: with ``x``, or else torch's default.
    """
    device = None if device is None else device_for(device)
    given = [using] if callable(using) else list(using)
    header, state = _read(Path(path).expanduser())
    is_wrapped = all(name.startswith(_WRAPPED) for name in state)
    inner = {name.removeprefix(_WRAPPED): part for name, part in state.items()}
    if "learner" not in inner and "members" in inner:  # a predictor's, of format 1
        kind = "EarlyExit" if "bound" in inner else "BestSubset"
        inner = getattr(torchbudget, "Acquirer" if "class_counts" in inner else kind).upgraded(
            inner
        )
    if "learner" not in inner:
        raise StateError(
            f"{path} is not from torchbudget.save, and names no learner. If it is a state dict "
            "of format 1, build its learner and call load_state_dict."
        )
    try:
        identity = saving.read_identity(inner)
        dtype, backend = _DTYPES.get(header.get("dtype", "")), header.get("backend", "auto")
        saved = Saved(identity, inner, x, given, dtype, backend, device, is_wrapped)
        thing: Any = _class_of(saved, header.get("is_own")).rebuilt(saved)
    except (LookupError, TypeError, ValueError, AttributeError, RuntimeError, MemoryError) as error:
        cause = f"it lacks {error}." if isinstance(error, KeyError) else str(error)
        raise StateError(f"cannot load {path}: {cause}") from error
    return OneVsRest.around(thing) if is_wrapped else thing


def _class_of(saved: Saved, is_own: bool | None) -> type[Runs]:
    name = saved.identity.name
    is_ours = not is_own and name in torchbudget.__all__
    cls = getattr(torchbudget, name) if is_ours else saved.own(name)
    if not (isinstance(cls, type) and issubclass(cls, Runs)):
        raise StateError(f"{name} is no learner, pool or predictor.")
    return cls


def _read(path: Path) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    path.open("rb").close()  # for the system's own word on a file that cannot be read
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if "crc32" not in metadata:  # a bare state dict
                return {}, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        header, arrays = files.read_bundle(path)
    except (SafetensorError, json.JSONDecodeError) as error:
        raise StateError(f"{path} is damaged, or is no safetensors file ({error}).") from error
    except files.DamagedError as error:
        raise StateError(f"{error}.") from error
    if not isinstance(header, dict) or header.get("kind") != _KIND:
        raise StateError(
            f"{path} is not from torchbudget.save. A model for raw rows opens with load_model."
        )
    return header, {name: torch.from_numpy(array) for name, array in arrays.items()}
