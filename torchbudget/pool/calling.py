"""Call a strategy, which is written for one run, for many: by vmap, or else once for each."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from torchbudget.pool import guests
from torchbudget.pool.kept import tile_bytes
from torchbudget.pool.strategy import PoolStrategy, as_answer, method_of
from torchbudget.user_code import own

_LIVE_TENSORS = 4  # as large as the largest, that a strategy is taken to hold at once


class Call:
    """One round's call, with the inputs that the runs share and those that have an axis of runs."""

    def __init__(
        self,
        strategy: type[PoolStrategy],
        shared: dict[str, Any],
        each: dict[str, Tensor],
        words: Tensor,  # [runs], to seed any generator that the strategy draws from
        length: int,  # of an answer
    ) -> None:
        self._strategy, self._shared, self._each = strategy, shared, each
        self._words, self._length, self._device = words, length, words.device
        # A user's code may write to its arguments.
        self._is_ours = strategy.__module__.startswith("torchbudget.")

    def answers(self, notes: dict[Any, Any]) -> Tensor:
        """Return [runs, length]. ``notes`` keeps what is learnt about the function."""
        key = self._strategy, self._shared.get("n")
        if notes.get(key) != "loop":
            try:
                with guests.trying_vmap(self._device):
                    return self._batched(notes, key)
            except Exception:  # the loop takes anything, and words a real mistake
                notes[key] = "loop"
        answers = []
        for run, word in enumerate(self._words.tolist()):
            with guests.seeded(word, self._device):
                answers.append(self._one({name: part[run] for name, part in self._each.items()}))
        return torch.stack(answers)

    def _batched(self, notes: dict[Any, Any], key: Any) -> Tensor:
        answers, first = [], 0
        if key not in notes:  # one run shows how many fit
            meter = guests.Meter(only_batched=True)
            answers, first = [self._mapped(slice(1), meter)], 1
            notes[key] = 1 + _LIVE_TENSORS * max(meter.sizes)
        size = max(1, tile_bytes(self._device) // notes[key])
        for start in range(first, len(self._words), size):
            answers.append(self._mapped(slice(start, start + size)))
        return torch.cat(answers)

    def _mapped(self, runs: slice, meter: guests.Meter | None = None) -> Tensor:
        def one(_: Tensor, given: dict[str, Tensor]) -> Tensor:
            with meter or nullcontext():
                return self._one(given)

        each = {name: part[runs] for name, part in self._each.items()}
        return torch.vmap(one)(self._words[runs], each)

    def _one(self, given: dict[str, Any]) -> Tensor:
        given = given | self._shared
        if not self._is_ours:
            given = {
                name: value if name == "n" else value.clone(memory_format=torch.contiguous_format)
                for name, value in given.items()
            }
        method, is_home = method_of(self._strategy), self._device == torch.get_default_device()
        with own.blamed(self._strategy, method), nullcontext() if is_home else self._device:
            answer = getattr(self._strategy, method)(**given)
        return as_answer(self._strategy, answer, self._length, self._device)
