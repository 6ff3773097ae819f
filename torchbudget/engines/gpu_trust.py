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
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchbudget.core.errors import UsageError, warn
from torchbudget.core.guard import interruptible

OLDEST_CARD = (8, 0)  # the least compute capability that Triton supports
TOLERANCE = 1e-7  # far above the rounding of a tiny problem, and below that of float32

_AGREED = "agreed"
_OUT_OF_MEMORY = ("out of memory", "OUT_OF_MEMORY", "ALLOC_FAILED")
_FAULTS: dict[tuple[torch.device, Any], str] = {}  # by card and trial; empty if the kernel works
_WARNED: set[str] = set()
_CHECKING = threading.Lock()

Advance = Callable[..., None]


class KernelError(UsageError):
    """``backend="triton"`` was asked for, and a kernel cannot run on this card."""


class Call(NamedTuple):
    kernel: Advance
    reference: Advance
    trial: Any
    parts: Sequence[Any]  # what either function takes

    @property
    def device(self) -> torch.device:
        return self.parts[0].y.device


def fault(call: Call) -> str:
    """Return why this call's kernel cannot run on its card, or nothing if it can."""
    key = call.device, call.trial
    if key not in _FAULTS:
        with interruptible(), _CHECKING:
            _FAULTS[key] = obstacle(call.device) or _checked(call)
    return _FAULTS[key]


def advance(call: Call, insists: bool) -> None:
    """Run the kernel if it works on this card. If not, raise or else warn and run the reference."""
    _, _, state, record, _ = call.parts
    cause = None
    if not fault(call):
        try:
            with _all_or_nothing([*state, *record]):
                return call.kernel(*call.parts)
        except Exception as error:
            _raise_if_out_of_memory(error)
            _FAULTS[call.device, call.trial], cause = f"a kernel failed ({_summary(error)})", error
    problem = f"Triton cannot be used on {torch.cuda.get_device_name(call.device)}: {fault(call)}."
    if insists:
        raise KernelError(f"{problem} backend='auto' falls back to plain torch.") from cause
    if problem not in _WARNED:
        advice = "Falling back to plain torch, which is much slower; the CPU may be faster."
        warn(f"{problem} {advice}")
        _WARNED.add(problem)
    # If the kernel has only now failed, the call was cut for its speed: too long for Ctrl-C.
    with _all_or_nothing([*state, *record]), interruptible():
        call.reference(*call.parts)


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
        _raise_if_out_of_memory(error)
        return f"it did not start, for which it needs a C compiler and Python.h ({_summary(error)})"
    return ""


def start_triton() -> None:
    import_module("triton").runtime.driver.active.get_current_target()


def _raise_if_out_of_memory(error: Exception) -> None:
    """A full card says nothing about a kernel. Triton and cuBLAS report it as a RuntimeError."""
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        raise error
    if any(words in _summary(error) for words in _OUT_OF_MEMORY):
        raise torch.OutOfMemoryError(str(error)) from error


def _checked(call: Call) -> str:
    """Return the kernel's fault, if any, from an earlier process or else from a trial."""
    kernel, reference, trial, (_, settings, _, _, variant) = call
    path = _answer_path(device := call.device, trial)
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
        except Exception as error:
            _raise_if_out_of_memory(error)
            # The host, the driver or another process may be to blame, so this is not written down.
            return f"a kernel could not be compiled or launched ({_summary(error)})"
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
