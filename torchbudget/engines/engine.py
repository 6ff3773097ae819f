"""Route an engine's call to a backend, through a ``torch.library`` operator."""

import functools
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from torchbudget.core.errors import UsageError
from torchbudget.engines import gpu_trust
from torchbudget.engines.block import Block

BACKENDS = ("auto", "reference", "cpu", "triton")

_SCHEMA = (
    "(Tensor[] block, Tensor[] settings, Tensor(a!)[] state, Tensor(b!)[] record, "
    "int[] variant, str backend) -> ()"
)


class Engine:
    """One algorithm on up to three backends.

    A call takes a Block and four named tuples: ``settings`` ([runs] tensors), ``state`` (changed
    in place), ``record`` (what the call reports) and ``variant`` (integers that pick the rule).
    ``backends`` maps a backend to "module:function". The function takes those five; a "cpu" one
    is a numba kernel, and takes the indices of its runs first and NumPy views of the tensors.
    On a card, a "triton" one runs only once it has passed the trial that ``gpu_trust`` describes.
    """

    def __init__(self, name: str, parts: tuple[Any, ...], backends: dict[str, str]) -> None:
        self.name, self._parts, self.backends = name, (Block, *parts), backends
        qualified = f"torchbudget::{name}"
        torch.library.define(qualified, _SCHEMA)
        torch.library.impl(qualified, "default", self._implementation)
        torch.library.register_fake(qualified, lambda *_: None)
        self.operator = getattr(torch.ops.torchbudget, name).default

    def __call__(self, backend: str, block: Block, *parts: Any) -> None:
        self.choose(backend, block.y.device)  # a bad choice is refused under tracing too
        self.operator(list(block), *map(list, parts), backend)

    def bind(self, backend: str, block: Block, *parts: Any) -> Callable[[], None]:
        """Return the same call with its set-up done, for stepping one row at a time."""
        chosen = self.choose(backend, block.y.device)
        if chosen == "triton":
            return functools.partial(self, backend, block, *parts)
        if chosen == "reference":
            return functools.partial(self._function(chosen), block, *parts)
        from torchbudget.engines import host

        return host.bind(self._function(chosen), block, *parts)

    def is_plain(
        self, backend: str, device: torch.device, call: Callable[[], Sequence[Any]]
    ) -> bool:
        """Return whether a call would really run in plain torch, and not in a kernel.

        ``call`` returns its Block and four tuples, and is used only on a card. There the kernel has
        its trial now if need be, so the answer is the same before a first call as after it.
        """
        chosen = self.choose(backend, device)
        if chosen == "triton" and device.type == "cuda":
            return bool(gpu_trust.fault(self._on_card(call())))
        return chosen == "reference"

    def choose(self, backend: str, device: torch.device) -> str:
        """Return the backend to try. An engine with no such kernel uses plain torch."""
        if backend == "auto":
            backend = {"cpu": "cpu", "cuda": "triton"}.get(device.type, "reference")
        if backend == "cpu" and device.type != "cpu":
            raise UsageError(f"backend='cpu' cannot run a learner on {device}; use 'auto'.")
        if backend == "triton" and device.type != "cuda" and not _triton_interprets():
            raise UsageError(
                "backend='triton' needs the learner on a CUDA device, or TRITON_INTERPRET=1 "
                "set before Python starts."
            )
        return backend if backend in self.backends else "reference"

    def _function(self, backend: str) -> Callable[..., None]:
        module, function = self.backends[backend].split(":")
        return getattr(import_module(f"torchbudget.engines.{module}"), function)

    def _implementation(
        self,
        block: list[Tensor],
        settings: list[Tensor],
        state: list[Tensor],
        record: list[Tensor],
        variant: list[int],
        backend: str,
    ) -> None:
        given: tuple[list[Any], ...] = (block, settings, state, record, variant)
        parts = [part(*items) for part, items in zip(self._parts, given, strict=True)]
        device = parts[0].y.device
        chosen = self.choose(backend, device)
        if chosen == "cpu":
            from torchbudget.engines import host

            host.run_on_threads(self._function(chosen), *parts)
        elif chosen == "triton" and device.type == "cuda":
            gpu_trust.advance(self._on_card(parts), insists=backend == "triton")
        else:
            self._function(chosen)(*parts)

    def _on_card(self, parts: Sequence[Any]) -> gpu_trust.Call:
        def kernel(*parts: Any) -> None:
            self._function("triton")(*parts)  # whose import may be what fails

        module = self.backends["triton"].partition(":")[0]
        trial = import_module(f"torchbudget.engines.{module}_trial").Trial.of(*parts)
        return gpu_trust.Call(kernel, self._function("reference"), trial, parts)


def _triton_interprets() -> bool:
    return bool(find_spec("triton") and import_module("triton").knobs.runtime.interpret)
