"""A run with its preparation, which predicts raw rows and saves to one file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torchbudget.core.errors import UsageError

if TYPE_CHECKING:
    from torchbudget.model.model import Model


def load_model(
    path: str | os.PathLike[str],
    run: int | Mapping[str, Any] | None = None,
    /,
    *,
    spec: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    **columns: Any,
) -> "Model":
    """Return a model for raw rows, from a sweep's directory or from a file that it was saved to.

    It is the best setting, by validation score over all learners and budgets, at the first seed.

    Args:
        run: A row of the results, or its position, to take instead. Or narrow the choice by
            keywords, such as ``learner="ss", rate=0.1`` or ``seed=3``. For a file, ``encoder``
            says where its encoder now is.
        spec: The spec to find the data by, if that has moved apart from the sweep.
    """
    path = Path(path).expanduser()
    if path.is_dir():
        from torchbudget.model.from_sweep import model_of_sweep

        return model_of_sweep(path, run, spec, columns)
    from torchbudget.model.from_file import model_of_file

    if not path.exists():
        raise UsageError(
            f"{path} is neither a sweep's directory nor a saved model: it is not there."
        )
    encoder = columns.pop("encoder", None)
    if run is not None or spec is not None or columns:
        raise UsageError(
            f"{path} holds one model. Only in a sweep's directory can a run be chosen."
        )
    return model_of_file(path, encoder)
