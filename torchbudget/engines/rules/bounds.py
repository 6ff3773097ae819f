"""What a rule says for every variance from 0 to a bound, by interval arithmetic.

This is what lets a kernel settle most rows without the matrix, whatever the shape of the rule.
Rounding is monotone, so the ends of an interval bound the rounded value too.
"""

import functools
from typing import Any, NamedTuple

from torchbudget.engines.rules.program import RISING, WAVES, Instruction, Program, evaluate
from torchbudget.engines.rules.tracing import Symbol, apply, where

NO, YES, UNSURE = range(3)
_LIBRARY_ERROR = 2.0**-48  # the C library's functions are close, but not surely monotone


class Span(NamedTuple):
    """The least and the greatest value. For a truth: whether it must hold, and whether it may."""

    low: Any
    high: Any


def verdict(rule: Program) -> Program:
    """Return a program that gives NO, YES or UNSURE. Its input "variance" is the bound."""
    tape: dict[Instruction, int] = {}
    widths: list[Any] = []  # not finite if the rule may meet a NaN, which no interval can hold

    def bound(instruction: Instruction, *operands: Span) -> Span:
        if not operands:
            value = Symbol(tape, instruction)
            return Span(value.like(0) if instruction.detail == "variance" else value, value)
        if all(span.low is span.high for span in operands):
            value = apply(instruction.operation, *(span.low for span in operands))
            return Span(value, value)
        span = _span(instruction.operation, *operands)
        if not span.low.is_truth:
            widths.append(span.high - span.low)
        return span

    must, may = evaluate(rule, bound)
    result = where(must, YES, where(may, UNSURE, NO))
    if widths:
        result = where(abs(sum(widths[1:], widths[0])) < float("inf"), result, UNSURE)
    return result.program()


def _span(operation: str, a: Span, *others: Span) -> Span:
    if operation in WAVES:
        finite = 0 * a.low + 0 * a.high
        return Span(finite - 1, finite + 1)
    if operation in ("add", "minimum", "maximum", "and", "or", *RISING):
        span = Span(*(apply(operation, *ends) for ends in zip(a, *others, strict=True)))
        return _widened(span) if operation in RISING[3:] else span
    if operation == "not":
        return Span(~a.high, ~a.low)
    if operation == "abs":
        least, most = _ordered(abs(a.low), abs(a.high))
        return Span(where((a.low < 0) & (a.high > 0), 0, least), most)
    b = others[0]
    if operation == "where":
        return _chosen(a, b, others[1])
    if operation == "sub":
        return Span(a.low - b.high, a.high - b.low)
    if operation in ("lt", "le"):
        return Span(apply(operation, a.high, b.low), apply(operation, a.low, b.high))
    if operation == "eq":
        return Span((a.low == b.high) & (a.high == b.low), (a.low <= b.high) & (b.low <= a.high))
    corners = _corners(operation, a, b)
    if operation == "div":
        return _unknown_unless((b.low > 0) | (b.high < 0), corners)
    return _unknown_unless(a.low >= 0, _widened(corners)) if operation == "pow" else corners


def _corners(operation: str, a: Span, b: Span) -> Span:
    if a.low is a.high:
        return _ordered(*(apply(operation, a.low, end) for end in b))
    ends = b[:1] if b.low is b.high else b
    spans = [_ordered(*(apply(operation, own, end) for own in a)) for end in ends]
    return functools.reduce(_hull, spans)


def _chosen(condition: Span, a: Span, b: Span) -> Span:
    ends = zip(a, b, _hull(a, b), strict=True)
    return Span(*(where(condition.low, x, where(condition.high, both, y)) for x, y, both in ends))


def _ordered(a: Any, b: Any) -> Span:
    """A NaN stays one of the two."""
    return Span(where(a < b, a, b), where(a < b, b, a))


def _hull(a: Span, b: Span) -> Span:
    keeps_nan = 0 * (a.high - a.low + b.high - b.low)
    return Span(_ordered(a.low, b.low).low + keeps_nan, _ordered(a.high, b.high).high)


def _widened(span: Span) -> Span:
    low, high = span
    return Span(low - _LIBRARY_ERROR * abs(low), high + _LIBRARY_ERROR * abs(high))


def _unknown_unless(condition: Any, span: Span) -> Span:
    return Span(where(condition, span.low, float("nan")), span.high)
