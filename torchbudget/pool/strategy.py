"""The base of pool strategies, and the checks of a class and of its answers."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from torchbudget.user_code import own

INPUTS = ("probabilities", "features", "nearest", "labelled", "labels", "n", "uniform")


class PoolStrategy:
    """A rule for which rows of a pool to label next, in plain torch for one run.

    A subclass declares its per-run parameters in ``defaults``, and one static method: ``scores``,
    which returns [rows], of which the highest that are still free are picked; or ``picks``, which
    returns the ``n`` row numbers. It takes, by name, any of those parameters and of:

        probabilities: [rows, classes], from the run's model. Until the run has seen two classes,
            a strategy that names them is not called, and the rows come in the seed's random order.
        features: [rows, width], the model's view of the rows.
        nearest: [rows], the squared distance in ``features`` to the nearest labelled row, or inf.
        labelled: [rows], true for the rows that have a label or are out for one.
        labels: [rows], each label's place in ``classes``, or -1. For a quantity, its value or NaN.
        n: The rows wanted, as an int.
        uniform: [rows], fresh draws from the run's own stream.

    Runs are batched by ``torch.vmap``. What that cannot take is called once for each run.
    """

    defaults: ClassVar[dict[str, float]] = {}


def method_of(cls: type[PoolStrategy]) -> str:
    """Return "scores" or "picks", whichever the class defines or inherits last."""
    for base in cls.__mro__:
        found = [name for name in ("scores", "picks") if name in vars(base)]
        if len(found) == 2:
            raise own.LearnerError(cls, "scores", "and picks are both defined. Keep one.")
        if found:
            return found[0]
    raise own.LearnerError(cls, "scores", "is missing. Define it, or picks, as a @staticmethod.")


def inputs_of(cls: type[PoolStrategy]) -> tuple[str, ...]:
    return own.arguments(cls, method_of(cls), (*INPUTS, *own.domains(cls)))


def as_answer(cls: type[PoolStrategy], answer: Any, length: int, device: torch.device) -> Tensor:
    """Return one run's answer as a tensor, if it has the right shape and type."""
    method = method_of(cls)
    wanted = "a score for each row" if method == "scores" else "n row numbers"
    wanted = f"must return {wanted}, of shape [{length}], but returned"
    try:
        if isinstance(answer, list | tuple) and any(isinstance(item, Tensor) for item in answer):
            answer = torch.cat([torch.as_tensor(item).to(device).flatten() for item in answer])
        elif not isinstance(answer, Tensor):
            answer = torch.from_numpy(np.array(answer))
    except (TypeError, ValueError, RuntimeError):
        raise own.LearnerError(cls, method, f"{wanted} {answer!r:.80}.") from None
    if answer.shape != (length,):
        raise own.LearnerError(cls, method, f"{wanted} shape {list(answer.shape)}.")
    is_whole = not (answer.is_floating_point() or answer.dtype == torch.bool)
    if answer.is_complex() or (method == "picks" and not is_whole):
        raise own.LearnerError(cls, method, f"{wanted} {answer.dtype}.")
    return answer.to(device, torch.int64 if method == "picks" else torch.float64)


def check_scores(cls: type[PoolStrategy], scores: Tensor, labelled: Tensor, seed: Tensor) -> None:
    for run, row in (scores.isnan() & ~labelled).nonzero()[:1].tolist():
        raise _mistake(cls, f"returned NaN for row {row}", seed[run])


def check_picks(cls: type[PoolStrategy], rows: Tensor, labelled: Tensor, seed: Tensor) -> None:
    n_rows = labelled.shape[1]
    rows = rows.sort().values
    outside = (rows < 0) | (rows >= n_rows)
    faults = {
        f", but the pool's rows are 0 to {n_rows - 1}": outside,
        " twice": rows.diff(prepend=rows[:, :1] - 1) == 0,
        ", which is labelled already": labelled.gather(1, rows.masked_fill(outside, 0)),
    }
    for fault, run, place in torch.stack(list(faults.values())).nonzero()[:1].tolist():
        cause = f"returned row {int(rows[run, place])}{list(faults)[fault]}"
        raise _mistake(cls, cause, seed[run])


def _mistake(cls: type[PoolStrategy], cause: str, seed: Tensor) -> own.LearnerError:
    cause = f"{cause}, in the run of seed {int(seed)}. No row was asked for."
    return own.LearnerError(cls, method_of(cls), cause)
