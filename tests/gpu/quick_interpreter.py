"""A pytest plugin that takes repeated set-up out of Triton's interpreter. Values are unchanged."""

import functools

import triton.language as tl
from triton.runtime import interpreter


@functools.cache
def _patch_once():
    interpreter._patch_lang(tl.sum.fn)


def _call(function, *arguments, **keywords):
    _patch_once()  # the interpreter does it for every nested call, which is half of its time
    return function.rewrite()(*arguments, **keywords)


def pytest_configure():
    interpreter.InterpretedFunction.__call__ = _call
    # Several operations for each integer one, which only feed assertions that are switched off.
    interpreter.interpreter_builder.options = interpreter.InterpreterOptions(
        sanitize_overflow=False
    )
