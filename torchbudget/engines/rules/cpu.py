"""A rule as machine code, which the cached kernels call by its address.

LLVM takes milliseconds over a rule, so no kernel is ever compiled for one.
"""

import functools
from typing import Any, NamedTuple

from llvmlite import binding, ir
from numba.core.codegen import get_host_cpu_features

from torchbudget.engines.rules.bounds import verdict
from torchbudget.engines.rules.program import (
    INPUTS,
    Instruction,
    Program,
    details,
    evaluate,
    split_clock,
)

_REAL, _WHOLE = ir.DoubleType(), ir.IntType(64)
_ARITHMETIC = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "where": "select"}
_ARITHMETIC |= {"and": "and_", "or": "or_", "not": "not_"}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "=="}
_INSTRUCTIONS = {"abs": "llvm.fabs.f64", "sqrt": "llvm.sqrt.f64"}
_INSTRUCTIONS |= {name: f"llvm.{name}.f64" for name in ("minimum", "maximum")}
_LOADED: list[Any] = []  # an engine frees its code when it is collected


class MachineCode(NamedTuple):
    """Each function takes the address of the run's parameters first, and returns a real."""

    verdict: int  # then INPUTS with a bound for the variance, then the clock
    exact: int  # the same, with the variance itself
    clock: int  # then the step
    clock_parameter: int  # the position of the one parameter that the clock reads, or -1
    uses_coin: int


@functools.cache
def machine_code(program: Program) -> MachineCode:
    rule, clock = split_clock(program)
    module = ir.Module()
    _define(module, "verdict", verdict(rule), (*INPUTS, "clock"))
    _define(module, "exact", rule, (*INPUTS, "clock"))
    _define(module, "tick", clock, ("step",))
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    features = get_host_cpu_features()  # llvmlite's own raises where LLVM knows none, as on a Mac
    machine = target.create_target_machine(features=features, opt=3, jit=True)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(str(module)), machine)
    engine.finalize_object()
    _LOADED.append(engine)
    return MachineCode(
        *map(engine.get_function_address, ("verdict", "exact", "tick")),
        clock_parameter=int(min(details(clock, "parameter"), default=-1)),
        uses_coin=int("coin" in details(rule, "input")),
    )  # type: ignore[misc]


def _define(module: Any, name: str, program: Program, inputs: tuple[str, ...]) -> None:
    kind = ir.FunctionType(_REAL, [_REAL.as_pointer(), *[_REAL] * len(inputs)])
    function = ir.Function(module, kind, name)
    builder, (parameters, *given) = ir.IRBuilder(function.append_basic_block()), function.args

    def emit(instruction: Instruction, *operands: Any) -> Any:
        operation, _, detail = instruction
        if operation == "input":
            return given[inputs.index(detail)]
        if operation == "parameter":
            return builder.load(builder.gep(parameters, [_WHOLE(int(detail))]))
        if operation == "constant":
            return _REAL(float.fromhex(detail))
        if operation in _COMPARISONS:
            return builder.fcmp_ordered(_COMPARISONS[operation], *operands)
        if operation in _ARITHMETIC:
            return getattr(builder, _ARITHMETIC[operation])(*operands)
        callee = _INSTRUCTIONS.get(operation, operation)
        if callee not in module.globals:
            ir.Function(module, ir.FunctionType(_REAL, [_REAL] * len(operands)), callee)
        return builder.call(module.globals[callee], operands)

    result = evaluate(program, emit)
    builder.ret(result if result.type == _REAL else builder.uitofp(result, _REAL))
