"""Train many copies of a network at once by AdamW, each on its own rows and random stream."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from torchbudget.core import philox
from torchbudget.pool.models.base import Settings

State: TypeAlias = dict[str, Tensor]  # parameters, then buffers

MOST_ROWS = 256  # in one step. More labels are shuffled into equal batches
_ADAM: Any = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False}
_LANES = 64  # a run's parameters fill whole vectors, so they round alike in any batch
_DROPOUTS = {
    functional.dropout: 0,  # how many trailing axes share a draw
    functional.dropout1d: 1,
    functional.dropout2d: 2,
    functional.dropout3d: 3,
}


class Way(NamedTuple):
    by_vmap: bool
    dtype: torch.dtype


class Lesson(NamedTuple):
    inputs: Callable[[Tensor], Tensor]  # the rows of these numbers
    rows: Tensor  # [runs, n]
    targets: Tensor  # [runs, n]
    has_classes: bool
    words: Tensor  # [runs, 2], random


def state_of(network: nn.Module) -> State:
    return dict(network.named_parameters()) | dict(network.named_buffers())


def forward(network: nn.Module, state: State, x: Tensor, with_features: bool) -> tuple[Any, Tensor]:
    """Return the outputs, and if wanted what entered the last linear layer."""
    if not with_features:
        return functional_call(network, state, (x,)), x.new_empty(len(x), 0)
    with _LastLinear() as seen:
        outputs = functional_call(network, state, (x,))
    return outputs, x.new_empty(len(x), 0) if seen.input is None else seen.input.flatten(1)


@torch.inference_mode(False)
@torch.enable_grad()
def train(network: nn.Module, first: State, lesson: Lesson, settings: Settings, way: Way) -> State:
    """Return the trained state. Each tensor has an axis of runs, of which one if not by vmap."""
    state = {
        name: part.to(way.dtype if part.is_floating_point() else part.dtype, copy=True)
        for name, part in first.items()
    }
    learnt = {name: part for name, part in network.named_parameters() if part.requires_grad}
    # A linear layer's products and its gradient both want its weight transposed.
    turned = {id(layer.weight) for layer in network.modules() if type(layer) is nn.Linear}
    optimiser = _AdamW(
        [state[name] for name in learnt],
        [way.by_vmap and id(part) in turned for part in learnt.values()],
        settings,
    )
    state |= dict(zip(learnt, optimiser.parameters, strict=True))
    noise = np.random.PCG64(0)  # vmap refuses any draw by torch
    keys = (lesson.words[:, 0] - 2**31).int() | 1
    network.train()

    def one(own: State, x: Tensor, key: Tensor) -> Tensor:
        with _OwnDropout(noise, key):
            return functional_call(network, own, (x,))

    def alone(own: State, x: Tensor, _: Tensor) -> Tensor:
        return functional_call(network, {name: part[0] for name, part in own.items()}, (x[0],))

    for x, targets in _batches(lesson, int(settings["epochs"][0]), way.dtype):
        outputs = (torch.vmap(one) if way.by_vmap else alone)(state, x, keys)
        outputs = outputs.reshape(*targets.shape, -1).mT  # softmax is slow along a short last axis
        if lesson.has_classes:
            loss = -outputs.log_softmax(1).gather(1, targets.long()[:, None]).sum()
        else:
            loss = (outputs[:, 0] - targets).square().sum()
        loss = loss / targets.shape[1]
        optimiser.step(torch.autograd.grad(loss, optimiser.parameters, allow_unused=True))
    return {name: part.detach().to(first[name].dtype).contiguous() for name, part in state.items()}


def _batches(lesson: Lesson, n_epochs: int, dtype: torch.dtype) -> Iterator[tuple[Tensor, Tensor]]:
    rows, targets, n = lesson.rows, lesson.targets.clone(), lesson.rows.shape[1]
    if n == 1:  # batch norm needs two rows
        rows, targets = rows.expand(-1, 2), targets.expand(-1, 2)
    if n <= MOST_ROWS:
        x, version = targets, -1
        for _ in range(n_epochs):
            if x._version != version:  # a network may write to its input
                x = lesson.inputs(rows).to(dtype)
                version = x._version
            yield x, targets
        return
    seed = lesson.words[:, 1]
    for epoch in range(n_epochs):
        order = philox.words(seed, torch.full_like(seed, epoch), n).argsort(stable=True)
        for places in order.tensor_split(-(-n // MOST_ROWS), 1):
            yield lesson.inputs(rows.gather(1, places)).to(dtype), targets.gather(1, places)


class _AdamW:
    """torch's, with a rate and a decay for each run, on one flat tensor."""

    def __init__(self, parameters: list[Tensor], turned: list[bool], settings: Settings) -> None:
        sizes = [part[0].numel() for part in parameters]
        sizes.append(-sum(sizes) % _LANES)
        self._flat = parameters[0].new_zeros(len(parameters[0]), sum(sizes))
        self._gradient, self._mean, self._square = (torch.zeros_like(self._flat) for _ in range(3))

        def views(flat: Tensor) -> list[Tensor]:
            parts = zip(flat.split(sizes, 1), parameters, turned, strict=False)
            return [own.view(p.mT.shape).mT if t else own.view(p.shape) for own, p, t in parts]

        pairs = zip(views(self._flat), parameters, strict=True)
        self.parameters = [own.copy_(part).detach().requires_grad_() for own, part in pairs]
        self._gradients, self._n_steps = views(self._gradient), self._flat.new_zeros(()).float()
        rates = torch.stack([settings["lr"], settings["weight_decay"]], 1)
        rates, counts = rates.unique_consecutive(dim=0, return_counts=True)
        flats = self._flat, self._gradient, self._mean, self._square
        stretches = (flat.split(counts.tolist()) for flat in flats)
        self._alike = list(zip(rates.tolist(), *stretches, strict=True))

    @torch.no_grad()
    def step(self, gradients: tuple[Tensor | None, ...]) -> None:
        for own, gradient in zip(self._gradients, gradients, strict=True):
            own.zero_() if gradient is None else own.copy_(gradient)
        self._n_steps += 1
        # This is the kernel of AdamW(fused=True), whose class takes seconds to import.
        for (lr, decay), flat, gradient, mean, square in self._alike:
            tensors = [flat], [gradient], [mean], [square]
            torch._fused_adamw_(*tensors, [], [self._n_steps], lr=lr, weight_decay=decay, **_ADAM)


class _OwnDropout(TorchFunctionMode):
    """Dropout from a run's own stream, which vmap's randomness is not.

    All runs share random words. Times a run's odd key, they are as random, and its own.
    """

    def __init__(self, noise: np.random.PCG64, key: Tensor) -> None:
        super().__init__()
        self._noise, self._key = noise, key

    def __torch_function__(self, function: Any, _: Any, given: Any = (), named: Any = None) -> Any:
        if function not in _DROPOUTS or not named["training"] or not 0 < named["p"] < 1:
            return function(*given, **named or {})
        x, p, n_shared = given[0], named["p"], _DROPOUTS[function]
        shape = x.shape[: x.dim() - n_shared] + (1,) * n_shared
        raw = self._noise.random_raw((shape.numel() + 1) // 2).view(np.int32)
        words = torch.from_numpy(raw[: shape.numel()]).view(shape)
        is_kept = words.to(x.device) * self._key >= int((p - 0.5) * 2**32)
        scale = is_kept.to(x.dtype) / (1 - p)
        return x.mul_(scale) if named["inplace"] else x * scale


class _LastLinear(TorchFunctionMode):
    input: Tensor | None = None

    def __torch_function__(self, function: Any, _: Any, given: Any = (), named: Any = None) -> Any:
        if function is functional.linear:
            self.input = given[0]
        return function(*given, **named or {})
