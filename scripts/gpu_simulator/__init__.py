"""Simulated CUDA cards, for a machine with none. They show mix-ups and counts, never times.

    with simulated_cuda() as counts:
        learner = tb.AER(784, device="cuda")
        counts.clear()
        learner.learn(x, y)
        assert counts.waits.total() < 20

The numba kernels stand in for the Triton engines, unless TRITON_INTERPRET=1 is set. Only the thread
that enters the context sees the cards, and a pickled tensor comes back on the host.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch

from scripts.gpu_simulator.cards import Cards, tensors_in
from scripts.gpu_simulator.counts import Counts
from scripts.gpu_simulator.placement import Placement
from torchbudget.engines import gpu_trust
from torchbudget.engines.engine import Engine

__all__ = ["Counts", "simulated_cuda"]


@contextmanager
def simulated_cuda(
    n_cards: int = 1,
    memory: int = 40 * 2**30,
    capability: tuple[int, int] = (9, 0),
    self_check: bool = False,
    reverses_ties: bool = False,
) -> Iterator[Counts]:
    """Give torch ``n_cards`` cards of ``memory`` bytes each, and yield what they count.

    The kernels are trusted as on a card that has been used before, unless ``self_check`` is set.
    With ``reverses_ties``, ``topk`` and unstable sorts take equal values from the other end.
    """
    counts = Counts()
    cards = Cards(n_cards, memory, counts)
    interprets = os.environ.get("TRITON_INTERPRET") == "1"
    trust: dict[str, Any] = {"start_triton": lambda: None, "_FAULTS": {}, "_WARNED": set()}
    if not self_check:
        trust["_checked"] = lambda *_: ""
    with ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(gpu_trust, **trust))
        stack.enter_context(mock.patch.multiple(torch.cuda, **_driver(cards, capability)))
        stack.enter_context(_interpreted(cards) if interprets else _standing_in(cards))
        stack.enter_context(Placement(cards, reverses_ties))
        yield counts


def _driver(cards: Cards, capability: tuple[int, int]) -> dict[str, Any]:
    """Return what takes the place of the functions of ``torch.cuda``."""
    about = SimpleNamespace(name="simulated card", total_memory=cards.memory)
    about.major, about.minor = capability

    def allocated(device: Any = None) -> int:
        return cards.allocated[cards.index(device)]

    return {
        "is_available": lambda: True,
        "is_current_stream_capturing": lambda: False,
        "_lazy_init": lambda: None,
        "empty_cache": lambda: None,
        "device_count": lambda: cards.number,
        "current_device": lambda: cards.current,
        "device": cards.selected,
        "device_of": lambda tensor: (
            cards.selected(tensor.device) if tensor.is_cuda else nullcontext()
        ),
        "synchronize": lambda device=None: cards.counts.wait(),
        "get_device_properties": lambda device=None: about,
        "get_device_name": lambda device=None: about.name,
        "get_device_capability": lambda device=None: capability,
        "memory_allocated": allocated,
        "memory_reserved": allocated,
        "mem_get_info": lambda device=None: (cards.memory - allocated(device), cards.memory),
    }


@contextmanager
def _kernel(cards: Cards, name: str, arguments: Any) -> Iterator[None]:
    if any(cards.holding(tensor) is None for tensor in tensors_in(arguments) if tensor.numel()):
        raise ValueError(f"{name} was given a tensor that is not on a card.")
    cards.counts.kernels[name] += 1
    with torch._C.DisableTorchFunction():
        yield


def _standing_in(cards: Cards) -> AbstractContextManager[Any]:
    function_for = Engine._function

    def function(engine: Engine, backend: str) -> Callable[..., None]:
        def stand_in(*parts: Any) -> None:
            from torchbudget.engines import host

            with _kernel(cards, engine.name, parts):
                host.run_on_threads(function_for(engine, "cpu"), *parts)

        return stand_in if backend == "triton" else function_for(engine, backend)

    return mock.patch.object(Engine, "_function", function)


def _interpreted(cards: Cards) -> AbstractContextManager[Any]:
    from torchbudget.engines import gpu

    def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **shape: Any) -> None:
        if any(side >= 2**16 for side in grid[1:]):
            raise ValueError(f"CUDA takes no grid of {tuple(grid)}.")
        with _kernel(cards, kernel.__name__, arguments):
            kernel[grid](*arguments, **gpu.options(**shape))

    return mock.patch.object(gpu, "launch", launch)
