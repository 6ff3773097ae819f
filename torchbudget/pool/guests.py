"""Run users' code so that its random draws are the run's own, and see how much memory it takes."""

import random
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_GENERATORS = threading.RLock()  # the global ones are borrowed by one pool at a time


@contextmanager
def seeded(word: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators of torch, NumPy and Python by a 32-bit word, then restore them."""
    cards = torch.cuda.default_generators if device.type == "cuda" else ()
    generators = [torch.default_generator, *(g for g in cards if g.device == device)]
    with _GENERATORS:
        states = [generator.get_state() for generator in generators]
        of_numpy, of_python = np.random.get_state(), random.getstate()
        try:
            for generator in generators:
                generator.manual_seed(word)
            np.random.seed(word)
            random.seed(word)
            yield
        finally:
            for generator, state in zip(generators, states, strict=True):
                generator.set_state(state)
            np.random.set_state(of_numpy)
            random.setstate(of_python)


@contextmanager
def trying_vmap(device: torch.device) -> Iterator[None]:
    """Raise if the code draws from NumPy or Python. vmap would give all runs the same draws."""

    def positions() -> tuple[Any, ...]:
        state: Any = np.random.get_state()
        return state[1].tobytes(), state[2], random.getstate()

    with seeded(0, device), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There is a performance drop")
        before = positions()
        yield
        if positions() != before:
            raise RuntimeError("random draws outside torch cannot be batched.")


class Meter(TorchFunctionMode):
    """Records the bytes of the tensors that code makes. Those that vmap shares may be left out."""

    def __init__(self, only_batched: bool) -> None:
        super().__init__()
        self.sizes, self._only_batched = [0], only_batched

    def __torch_function__(self, function: Any, _: Any, given: Any = (), named: Any = None) -> Any:
        result = function(*given, **named or {})
        for part in result if isinstance(result, tuple) else (result,):
            if isinstance(part, Tensor) and (
                not self._only_batched or torch.func.debug_unwrap(part) is not part
            ):
                self.sizes.append(part.numel() * part.element_size())
        return result
