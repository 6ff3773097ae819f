"""A rule as two Triton functions, which the kernels take as constants."""

import functools
import hashlib
import linecache
import math
import struct
from typing import Any

import triton
import triton.language as tl

from torchbudget.engines.gpu import Value, real
from torchbudget.engines.rules.program import INPUTS, Instruction, Program, evaluate, split_clock

_SOURCE = {"add": "{} + {}", "sub": "{} - {}", "mul": "{} * {}", "div": "{} / {}"}
_SOURCE |= {"lt": "{} < {}", "le": "{} <= {}", "eq": "{} == {}"}
_SOURCE |= {"and": "{} & {}", "or": "{} | {}", "not": "{} == 0"}
_SOURCE |= {
    "minimum": "tl.where(({0} < {1}) | ({0} != {0}), {0}, {1})",
    "maximum": "tl.where(({0} > {1}) | ({0} != {0}), {0}, {1})",
    "expm1": "expm1({})",
    "log1p": "log1p({})",
    "log2": "whole_if_close(tl.log2({}))",
    "log10": f"whole_if_close(tl.log({{}}) / real({math.log(10)}))",
    "tanh": "tanh({})",
    "pow": "power({}, {})",
}


@triton.jit
def whole_if_close(value: Value) -> Value:
    """A rule may compare a count with √16 or log₂ 8, which the CPU gets exactly."""
    nearest = tl.floor(value + 0.5)
    return tl.where(tl.abs(value - nearest) <= real(2.0**-48) * tl.abs(nearest), nearest, value)


@triton.jit
def log1p(x: Value) -> Value:
    """Near 0, dividing by what 1 + x kept of x cancels its rounding. ``expm1`` does likewise."""
    kept, log = (1 + x) - 1, tl.log(1 + x)
    return tl.where(kept == 0, x, tl.where(tl.abs(x) < 0.5, log * (x / kept), log))


@triton.jit
def expm1(x: Value) -> Value:
    exp = tl.exp(x)
    return tl.where(exp == 1, x, (exp - 1) * tl.where(tl.abs(x) < 0.5, x / tl.log(exp), 1))


@triton.jit
def tanh(x: Value) -> Value:
    fallen = expm1(-2 * tl.abs(x))
    return tl.where(x < 0, fallen, -fallen) / (fallen + 2)


@triton.jit
def power(base: Value, exponent: Value) -> Value:
    size = whole_if_close(tl.exp(exponent * tl.log(tl.abs(base))))
    parity = exponent - 2 * tl.floor(exponent / 2)
    signed = tl.where(parity == 0, size, tl.where(parity == 1, -size, tl.sqrt(-1 - size)))
    return tl.where(exponent == 0, real(1), tl.where(base < 0, signed, size))


@functools.cache
def device_functions(program: Program) -> tuple[Any, Any]:
    """Return ``rule(parameters, *INPUTS, clock)`` and ``clock(parameters, step)``."""
    rule, clock = split_clock(program)
    return device_function(rule, (*INPUTS, "clock")), device_function(clock, ("step",))


def device_function(program: Program, inputs: tuple[str, ...]) -> Any:
    lines: list[str] = []

    def emit(instruction: Instruction, *operands: str) -> str:
        value = _expression(instruction, operands)
        if not operands:  # the interpreter mistypes a truth about scalars
            value = f"tl.broadcast_to({value}, step.shape)"
        lines.append(f"    v{len(lines)} = {value}\n")
        return f"v{len(lines) - 1}"

    result = evaluate(program, emit)
    name = f"rule_{hashlib.sha256(repr((lines, inputs)).encode()).hexdigest()[:16]}"
    lines = [f"def {name}(parameters, {', '.join(inputs)}):\n", *lines, f"    return {result}\n"]
    # Triton reads a function's source. None of this text is the user's.
    path, scope = f"<{name}>", dict(globals())
    linecache.cache[path] = (0, None, lines, path)
    exec(compile("".join(lines), path, "exec"), scope)
    return triton.jit(scope[name])


def _expression(instruction: Instruction, operands: tuple[str, ...]) -> str:
    operation, _, detail = instruction
    if operation == "input":
        return detail
    if operation == "parameter":
        return f"tl.load(parameters + {detail})"
    if operation == "constant":  # by its bits, since infinity and NaN have no literals
        (bits,) = struct.unpack("q", struct.pack("d", float.fromhex(detail)))
        return f"tl.full((), {bits}, tl.int64).to(tl.float64, bitcast=True)"
    if operation in _SOURCE:
        return _SOURCE[operation].format(*operands)
    return f"tl.{operation}({', '.join(operands)})"
