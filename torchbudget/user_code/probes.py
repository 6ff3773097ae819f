"""What a user's code gives on fixed inputs. That shows an edit to a file that it reads, say.

No learner of ours takes part, so no release changes the outcome.
"""

import inspect
import random
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torchbudget.core.runs import Runs

_SIZE, _WIDTH = 24, 4  # rows, and then features or classes


def metric(function: Any) -> Any:
    y = _numbers("y")
    two = _outcome(lambda: function(_numbers("outputs", 3) - 0.5, (y - 0.5).sign()))
    several = _outcome(lambda: function(_numbers("outputs", 3, _WIDTH), (_WIDTH * y).long()))
    return two, several


def source(function: Any) -> Any:
    """A task's fingerprint holds the rows that it gives."""
    return None


def method(value: Any) -> Any:
    """Probe a learner, a strategy or a policy by its static methods, or else a network."""
    if not isinstance(value, type) or (
        issubclass(value, nn.Module) and not issubclass(value, Runs)
    ):
        return _outcome(lambda: value(_WIDTH, 3).eval()(_numbers("features", _WIDTH).float()))
    members = (
        (name, member.__func__)
        for base in value.__mro__
        if not base.__module__.startswith(("torchbudget.", "torch.", "builtins"))
        for name, member in sorted(vars(base).items())
        if isinstance(member, staticmethod)
    )
    return tuple((name, _outcome(partial(_call, value, f))) for name, f in members)


@contextmanager
def global_generators_from(seed: int) -> Iterator[None]:
    """Code that draws from a global generator then still gives one result a seed."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed % 2**32)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def _call(cls: Any, function: Any) -> Any:
    """Give a function each argument that it names: by default, one number a row."""
    classes, names = (_WIDTH * _numbers("labels")).long(), inspect.signature(function).parameters
    is_of_one_row = names.keys() & {"gains", "prices", "values"}  # as a read policy's are
    special = {
        "probabilities": _numbers("p", _WIDTH).softmax(1)[0 if is_of_one_row else slice(None)],
        "features": _numbers("features", _WIDTH),
        "labelled": classes < 1,
        "labels": classes.where(classes < 1, -1),
        "columns": torch.arange(_SIZE),
        "margin": 4 * _numbers("margin") - 2,
        "step": torch.arange(1.0, _SIZE + 1, dtype=torch.float64),
        "n_features": _SIZE,
        "k": _SIZE,
        "n": 3,
    }
    for name, default in getattr(cls, "defaults", {}).items():
        special[name] = torch.tensor(default, dtype=torch.float64)
    wanted = (n for n, it in names.items() if it.default is it.empty or n in special)
    return function(
        **{name: special[name] if name in special else _numbers(name) for name in wanted}
    )


def _numbers(name: str, *shape: int) -> Tensor:
    """Return [rows, *shape] from 0 to 1, by a rule that no library's version changes."""
    steps = torch.arange(_SIZE * int(np.prod(shape)), device="cpu")
    whole = (steps + zlib.crc32(name.encode()) % 1000 + 1) ** 3 * 7919 % 1009
    return ((whole.double() + 0.25) / 1009).view(_SIZE, *shape)


def _outcome(call: Callable[[], Any]) -> Any:
    """Return the result to four digits, or None where it fails or is a matter of chance."""
    results = []
    for _ in range(2):
        try:
            with global_generators_from(0), warnings.catch_warnings(action="ignore"):
                results.append(_rounded(call()))
        except Exception:  # the real call will report a real fault
            return None
    return results[0] if results[0] == results[1] else None


def _rounded(result: Any) -> Any:
    if isinstance(result, Mapping | tuple):
        return tuple(map(_rounded, result.values() if isinstance(result, Mapping) else result))
    values = torch.as_tensor(result).detach().cpu().double().flatten()
    # Against the largest, since a machine's own rounding shows in a value that nearly cancels.
    largest = float(values.nan_to_num(0, 0, 0).abs().max()) or 1.0
    return f"{largest:.4g}", *(f"{v / largest:z.4f}" for v in values.tolist())
