"""Stand-ins for tensors that write down what is done to them, as a program."""

import functools
import math
from collections.abc import Callable
from numbers import Real
from typing import Any, NoReturn

import numpy as np
import torch

from torchbudget.engines.rules.program import (
    RISING,
    TRUTHS,
    WAVES,
    Instruction,
    Program,
    leading_to,
)


class UntraceableError(Exception):
    """The message names an operation that no program can hold."""


class Symbol:
    """One value of a program under way. It has the operators and methods in ``OPERATIONS``."""

    __array_ufunc__ = None  # so that a NumPy number on the left defers to this class
    dtype, device = torch.float64, torch.device("cpu")

    def __init__(self, tape: dict[Instruction, int], instruction: Instruction) -> None:
        self.tape, self.at = tape, tape.setdefault(instruction, len(tape))
        self.is_truth = instruction.operation in TRUTHS

    def program(self) -> Program:
        return leading_to(tuple(self.tape), self.at)

    def like(self, value: Any) -> "Symbol":
        """Return a number, or a tensor of one, as a constant of the same program."""
        if isinstance(value, Symbol):
            return value
        if isinstance(value, torch.Tensor | np.generic) and math.prod(value.shape) == 1:
            value = value.item()
        if not isinstance(value, Real):
            raise UntraceableError(f"an operand of type {type(value).__name__}")
        constant = Symbol(self.tape, Instruction("constant", detail=float(value).hex()))
        return _truth(constant) if isinstance(value, bool) else constant

    def __bool__(self) -> NoReturn:
        raise UntraceableError(
            "a Python if, and, or, not, min or max (use torch.where, &, | and ~)"
        )

    def __float__(self) -> NoReturn:
        raise UntraceableError("float() or a function of the math module (use torch's)")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name == "where":
            return lambda condition, other: where(condition, self, other)
        return functools.partial(_named(name), self)

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, given: Any = (), named: Any = None) -> Any:
        return _named(function.__name__)(*given, **named or {})


def apply(operation: str, *operands: Any) -> Any:
    """Return a primitive operation of these operands, among which is a Symbol."""
    symbols = _symbols(*operands)
    if operation in ("and", "or", "not"):
        symbols = list(map(_truth, symbols))
    else:
        n_truths = int(operation == "where")
        symbols = [*map(_truth, symbols[:n_truths]), *map(_real, symbols[n_truths:])]
    return Symbol(symbols[0].tape, Instruction(operation, tuple(s.at for s in symbols)))


def where(condition: Any, input: Any, other: Any) -> Any:
    condition, input, other = _symbols(condition, input, other)
    if input.is_truth and other.is_truth:
        return condition & input | ~condition & other
    return apply("where", condition, input, other)


def _symbols(*operands: Any) -> list[Any]:
    first = next(operand for operand in operands if isinstance(operand, Symbol))
    return [first.like(operand) for operand in operands]


def _truth(a: Any) -> Any:
    return a if a.is_truth else a != 0


def _real(a: Any) -> Any:
    return apply("where", a, 1, 0) if a.is_truth else a


def _either(on_reals: str, on_truths: str) -> Callable[..., Any]:
    """torch keeps a sum or a product of truths a truth."""
    return lambda a, b: apply(
        on_truths if all(s.is_truth for s in _symbols(a, b)) else on_reals, a, b
    )


def _power(a: Any, exponent: Any) -> Any:
    if not isinstance(exponent, Real) or exponent not in (0.5, 1, 2, 3, 4, -1, -2):
        return apply("pow", a, exponent)
    if exponent < 0:
        return 1 / _power(a, -exponent)
    square = abs(a) * abs(a)  # whose bounds are tight on both sides of 0
    return {0.5: a.sqrt(), 1: a, 2: square, 3: square * a, 4: square * square}[float(exponent)]


def _clamp(a: Any, min: Any = None, max: Any = None) -> Any:
    a = a if min is None else apply("maximum", a, min)
    return a if max is None else apply("minimum", a, max)


def _cast(a: Any, kind: Any) -> Any:
    if kind is torch.bool:
        return _truth(a)
    if not (a.is_truth or isinstance(kind, Symbol) or getattr(kind, "is_floating_point", False)):
        raise UntraceableError(f"a cast to {kind}")
    return _real(a)


def _primitive(operation: str) -> Callable[..., Any]:
    return functools.partial(apply, operation)


_PLAIN = (*RISING, *WAVES, "sub", "div", "abs", "minimum", "maximum", "lt", "le", "eq")
OPERATIONS: dict[str, Callable[..., Any]] = {name: _primitive(name) for name in _PLAIN} | {
    "add": _either("add", "or"),
    "mul": _either("mul", "and"),
    "and": _primitive("and"),
    "or": _primitive("or"),
    "invert": _primitive("not"),
    "xor": lambda a, b: apply("or", a, b) & ~apply("and", a, b),
    "gt": lambda a, b: apply("lt", b, a),
    "ge": lambda a, b: apply("le", b, a),
    "ne": lambda a, b: ~apply("eq", a, b),
    "neg": lambda a: -1 * a,
    "pos": lambda a: a,
    "pow": _power,
    "square": lambda a: a**2,
    "reciprocal": lambda a: 1 / a,
    "rsqrt": lambda a: 1 / a.sqrt(),
    "exp2": lambda a: 2**a,
    "sigmoid": lambda a: 1 / (1 + (-a).exp()),
    "erfc": lambda a: 1 - a.erf(),
    "ndtr": lambda a: (1 + (a * math.sqrt(0.5)).erf()) / 2,
    "sign": lambda a: _real(a > 0) - _real(a < 0),
    "relu": lambda a, inplace=False: _clamp(a, 0),
    "floordiv": lambda a, b: apply("div", a, b).floor(),
    "mod": lambda a, b: a - b * apply("div", a, b).floor(),
    "where": where,
    "clamp": _clamp,
    "clamp_min": lambda a, min: _clamp(a, min=min),
    "clamp_max": lambda a, max: _clamp(a, max=max),
    "min": lambda a, b: apply("minimum", a, b),
    "max": lambda a, b: apply("maximum", a, b),
    "to": _cast,
    "bool": _truth,
    "double": _real,
    "float": _real,
    "clone": lambda a: a,
    "full_like": lambda a, value, dtype=torch.float64: _cast(a.like(value), dtype),
    "ones_like": lambda a, **kind: torch.full_like(a, 1, **kind),
    "zeros_like": lambda a, **kind: torch.full_like(a, 0, **kind),
}
_SYNONYMS = {"truediv": "div", "remainder": "mod", "floor_divide": "floordiv", "clip": "clamp"}
_SYNONYMS |= {"not": "invert", "absolute": "abs", "expit": "sigmoid", "type_as": "to"}


def _named(name: str) -> Callable[..., Any]:
    plain = name.strip("_") if name.startswith("__") else name
    plain = plain.removeprefix("logical_").removeprefix("bitwise_").removeprefix("special_")
    if (operation := OPERATIONS.get(_SYNONYMS.get(plain, plain))) is None:
        raise UntraceableError(name)

    def checked(*given: Any, **named: Any) -> Any:
        try:
            return operation(*given, **named)
        except TypeError:
            raise UntraceableError(f"{name} with these arguments") from None

    return checked


def _add_operators() -> None:
    for name in ("abs", "neg", "pos", "invert", "lt", "le", "gt", "ge", "eq", "ne"):
        setattr(Symbol, f"__{name}__", _named(name))
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"):
        setattr(Symbol, f"__{name}__", _named(name))
        setattr(Symbol, f"__r{name}__", lambda a, b, name=name: _named(name)(b, a))


_add_operators()
