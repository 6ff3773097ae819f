"""A rule as a short list of scalar operations, which every backend can evaluate."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

# What a rule may ask for. Each backend passes them in this order.
INPUTS = ("margin", "variance", "norm", "step", "stored", "asked", "coin", "level")
# Functions of one real, by their names in C.
RISING = ("sqrt", "floor", "ceil", "exp", "expm1", "log", "log1p", "log2", "log10", "tanh", "erf")
WAVES = ("sin", "cos")
TRUTHS = ("lt", "le", "eq", "and", "or", "not")  # the other operations give reals


class Instruction(NamedTuple):
    operation: str
    operands: tuple[int, ...] = ()  # earlier instructions
    detail: str = ""  # an "input"'s name, a "parameter"'s position, or a "constant" in hex


Program: TypeAlias = tuple[Instruction, ...]  # the last instruction is the result


def evaluate(program: Program, apply: Callable[..., Any]) -> Any:
    """Return the result, where ``apply(instruction, *operands)`` gives each value."""
    values: list[Any] = []
    for instruction in program:
        values.append(apply(instruction, *(values[at] for at in instruction.operands)))
    return values[-1]


def leading_to(instructions: Program, result: int) -> Program:
    """Return the program that computes one of the instructions, and nothing else."""
    needed = {result}
    for at in range(result, -1, -1):
        if at in needed:
            needed.update(instructions[at].operands)
    place = {old: new for new, old in enumerate(sorted(needed))}
    return tuple(
        instructions[at]._replace(operands=tuple(place[i] for i in instructions[at].operands))
        for at in place
    )


def details(program: Program, operation: str) -> set[str]:
    """Return the inputs, or the parameters, that a program reads."""
    return {instruction.detail for instruction in program if instruction.operation == operation}


def split_clock(program: Program) -> tuple[Program, Program]:
    """Return the rule with an input "clock", and the program that gives it.

    The clock is a slow function of the step and at most one parameter, such as ln t. Kernels find
    it once for many runs, and outside their inner loops.
    """
    for at, instruction in enumerate(program):
        if instruction.operation in ("pow", *RISING[3:]):
            clock = leading_to(program, at)
            if details(clock, "input") == {"step"} and len(details(clock, "parameter")) <= 1:
                rest = (*program[:at], Instruction("input", detail="clock"), *program[at + 1 :])
                return leading_to(rest, len(rest) - 1), clock
    return program, (Instruction("input", detail="step"),)
