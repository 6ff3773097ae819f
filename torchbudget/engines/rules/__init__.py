"""Query rules as values: a plain torch function for one run, traced once for the kernels."""

import inspect
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torchbudget.engines.rules.program import INPUTS, Instruction, Program
from torchbudget.engines.rules.tracing import Symbol, UntraceableError

RULES: list["Rule"] = []  # an operator takes no functions, so a rule travels as its place here
_KNOWN: dict[tuple[Any, ...], "Rule"] = {}
_REGISTERING = threading.Lock()


@dataclass(frozen=True, eq=False)
class Rule:
    function: Callable[..., Any]
    arguments: tuple[str, ...]
    program: Program  # empty if there is an obstacle
    obstacle: str  # what keeps it from being compiled
    number: int

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(name for name in self.arguments if name not in INPUTS)

    def __call__(self, parameters: Tensor, **inputs: Tensor) -> Tensor:
        """Return each run's answer, from its parameters [runs, ...] and inputs [runs]."""
        given = inputs | dict(zip(self.parameters, parameters.unbind(1), strict=True))
        values = [given[name].clone() for name in self.arguments]
        blank = torch.zeros_like(inputs["margin"], dtype=torch.bool)

        def one(no: Tensor, *values: Tensor) -> Tensor:
            return no | self.function(**dict(zip(self.arguments, values, strict=True)))

        if self.program:  # it is elementwise
            return one(blank, *values)
        try:
            return torch.vmap(one, randomness="different")(blank, *values)
        except RuntimeError:  # it branches on values
            return torch.stack([one(*run) for run in zip(blank, *values, strict=True)])

    def __reduce__(self) -> tuple[Any, ...]:
        return rule_of, (self.function, self.arguments)


def rule_of(function: Callable[..., Any], arguments: tuple[str, ...] | None = None) -> Rule:
    """Return the rule that calls ``function`` with these INPUTS and parameters, by name."""
    arguments = tuple(inspect.signature(function).parameters) if arguments is None else arguments
    try:
        program, obstacle = _trace(function, arguments), ""
        if program != _trace(function, arguments):
            raise UntraceableError("a value that changes from call to call, such as a random one")
    except (UntraceableError, TypeError, ValueError, RuntimeError) as error:
        program, obstacle = (), str(error).partition("\n")[0]
    with _REGISTERING:
        if (key := (function, arguments, program)) not in _KNOWN:
            _KNOWN[key] = Rule(function, arguments, program, obstacle, len(RULES))
            RULES.append(_KNOWN[key])
        return _KNOWN[key]


def _trace(function: Callable[..., Any], arguments: tuple[str, ...]) -> Program:
    tape: dict[Instruction, int] = {}
    parameters = (name for name in arguments if name not in INPUTS)
    leaves = {name: Instruction("input", detail=name) for name in INPUTS}
    leaves |= {name: Instruction("parameter", detail=str(at)) for at, name in enumerate(parameters)}
    symbols = {name: Symbol(tape, leaf) for name, leaf in leaves.items()}
    result = function(**{name: symbols[name] for name in arguments})
    return symbols["margin"].like(result).bool().program()
