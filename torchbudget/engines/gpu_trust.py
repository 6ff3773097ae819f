"""Use a Triton kernel on a card only once it has matched the reference there.

Beside each engine's ``gpu.py`` is a ``gpu_trial.py``, whose ``Trial.of(*arguments)`` names the
kernel that a call would run, and whose ``arguments`` are a tiny problem for that kernel.
"""

import contextlib
import functools
import hashlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from pathlib import Path
from subprocess import CalledProcessError
from typing import Any

import torch
from torch import Tensor

from torchbudget.core.errors import UsageError, warn
from torchbudget.core.guard import interruptible

OLDEST_CARD = (8, 0)  # the least compute capability that Triton supports
TOLERANCE = 1e-7  # far above the rounding of a tiny problem, and below that of float32

_AGREED = "agreed"
_NO_MEMORY = (torch.OutOfMemoryError, MemoryError)
_FAULTS: dict[tuple[torch.device, Any], str] = {}  # by card and trial; empty if the kernel works
_WARNED: set[str] = set()
_CHECKING = threading.Lock()

Advance = Callable[..., None]


class KernelError(UsageError):
    """``backend="triton"`` was asked for, and a kernel cannot run on this card."""


def advance(
    kernel: Advance, reference: Advance, trial: Any, parts: Sequence[Any], insists: bool
) -> None:
    """Run the kernel if it works on this card. If not, raise or else warn and run the reference."""
    block, _, state, record, _ = parts
    key, cause = (block.y.device, trial), None
    if key not in _FAULTS:
        with interruptible(), _CHECKING:
            _FAULTS[key] = obstacle(key[0]) or _checked(kernel, reference, trial, parts)
    if not _FAULTS[key]:
        try:
            with _all_or_nothing([*state, *record]):
                return kernel(*parts)
        except _NO_MEMORY:
            raise
        except Exception as error:
            _FAULTS[key], cause = f"a kernel failed ({_summary(error)})", error
    fault = f"Triton cannot be used on {torch.cuda.get_device_name(key[0])}: {_FAULTS[key]}."
    if insists:
        raise KernelError(f"{fault} backend='auto' falls back to plain torch.") from cause
    if fault not in _WARNED:
        advice = "Falling back to plain torch, which is much slower; the CPU may be faster."
        warn(f"{fault} {advice}")
        _WARNED.add(fault)
    # The caller cut its stream for a kernel's speed, so this may be too long to make Ctrl-C wait.
    with _all_or_nothing([*state, *record]), interruptible():
        reference(*parts)


def obstacle(device: torch.device) -> str:
    """Return what keeps every kernel from this card. It may be mended, so it is not remembered."""
    if torch.version.hip:
        return "the kernels are written for NVIDIA's cards, and this torch is built for ROCm"
    if (capability := torch.cuda.get_device_capability(device)) < OLDEST_CARD:
        return "it needs compute capability {}.{}, and the card has {}.{}".format(
            *OLDEST_CARD, *capability
        )
    try:
        start_triton()
    except ImportError as error:
        return f"it cannot be imported ({_summary(error)})"
    except Exception as error:
        return f"it did not start, for which it needs a C compiler and Python.h ({_summary(error)})"
    return ""


def start_triton() -> None:
    import_module("triton").runtime.driver.active.get_current_target()


def _checked(kernel: Advance, reference: Advance, trial: Any, parts: Sequence[Any]) -> str:
    """Return the kernel's fault, if any, from an earlier process or else from a trial."""
    block, settings, _, _, variant = parts
    path = _answer_path(device := block.y.device, trial)
    try:
        answer = path.read_text(encoding="utf-8")
    except OSError:
        answer = ""
    if not answer:
        expected = trial.arguments(settings, variant)
        found = [type(part)(*(item.to(device) for item in part)) for part in expected[:-1]]
        reference(*expected)
        try:
            kernel(*found, variant)
            answer = _disagreement(found[2:], expected[2:4]) or _AGREED
        except _NO_MEMORY:
            raise
        except Exception as error:
            answer = f"a kernel could not be compiled or launched ({_summary(error)})"
            if isinstance(error, OSError | CalledProcessError):  # the host's fault, not the card's
                return answer
        with contextlib.suppress(OSError):  # with nowhere to write, every process checks
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(answer, encoding="utf-8")
    return "" if answer == _AGREED else f"{answer}. Delete {path.parent} to check again"


def _disagreement(found: Sequence[Any], expected: Sequence[Any]) -> str:
    for part, right_part in zip(found, expected, strict=True):
        for name, value, right in zip(part._fields, part, right_part, strict=True):
            value, right = value.cpu().double(), right.double()
            scale = float(right.nan_to_num().abs().max()) if right.numel() else 0
            if not value.allclose(right, rtol=0, atol=TOLERANCE * scale, equal_nan=True):
                return f"a kernel disagrees with the reference on a small problem, in {name}"
    return ""


def _answer_path(device: torch.device, trial: Any) -> Path:
    card = torch.cuda.get_device_name(device), torch.cuda.get_device_capability(device)
    versions = torch.__version__, torch.version.cuda, import_module("triton").__version__
    name = hashlib.sha256(repr((card, versions, _sources(), trial)).encode()).hexdigest()
    cache = os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(cache, "torchbudget", "kernel-checks", name)


@functools.cache
def _sources() -> str:
    paths = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


@contextlib.contextmanager
def _all_or_nothing(tensors: list[Tensor]) -> Iterator[None]:
    """A call may be many launches, and between two of them the counters lead the weights."""
    copies = [(tensor, _spare_copy(tensor)) for tensor in tensors if tensor.numel()]
    try:
        yield
    except BaseException:
        for tensor, copy in copies:
            tensor.copy_(copy)
        raise


def _spare_copy(tensor: Tensor) -> Tensor:
    try:
        return tensor.clone()
    except torch.OutOfMemoryError:  # a state may fill more than half of the card
        return tensor.cpu()


def _summary(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    # Triton's errors start with the source of the kernel, and keep their cause apart.
    words = str(getattr(error, "error_message", None) or error).split()
    return f"{type(error).__name__}: {' '.join(words)[:300]}"
