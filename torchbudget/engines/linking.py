"""A numba pipeline for functions that only kernels call.

numba optimises every function and makes its machine code, then does both again inside each caller.
This pipeline leaves a function as LLVM IR, so that work is done once, in the kernel.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numba
from llvmlite.binding import Linkage
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.types.misc import unliteral


def linked(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator like ``numba.njit``."""
    options |= {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

    def decorate(function: Callable[..., Any]) -> Any:
        compiled = numba.njit(function, pipeline_class=_LinkedOnly, **options)
        template = compiled.get_call_template
        # Else each constant that a caller passes would be compiled for by itself.
        compiled.get_call_template = lambda given, named: template(
            tuple(map(unliteral, given)), named
        )
        return compiled

    return decorate


class Entry(Compiler):
    """The pipeline of a kernel."""

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Whole(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class _Whole(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        # LLVM may then leave out the parts of a tuple that a function does not read.
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr:
                function.linkage = Linkage.internal
        super()._optimize_final_module()


class _LinkedOnly(Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Unbuilt(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class _Unbuilt(JITCodeLibrary):
    @property
    def codegen(self) -> Any:
        # With no machine code, there is no variable to point at the function's environment.
        return SimpleNamespace(set_env=lambda *_: None) if self._finalized else self._codegen

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
