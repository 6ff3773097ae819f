"""Get one run of a sweep back as a module."""

import os
from collections.abc import Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from torchbudget import inputs
from torchbudget.sweep.errors import SweepError
from torchbudget.sweep.results.tables import Tables, open_sweep
from torchbudget.sweep.running.batch import Batch
from torchbudget.sweep.running.machine import choose_device
from torchbudget.sweep.running.streams import Loader
from torchbudget.sweep.spec.grid import expand
from torchbudget.sweep.spec.parsing import SpecLike, parse_spec, read_spec
from torchbudget.sweep.storage.files import read_bundle

_CELLS_AT_A_TIME = 2**22


class KeptRun(nn.Module):
    """A run's stored weights. It predicts as its learner did: [rows, 1] or [rows, 1, classes]."""

    weight: Tensor
    bias: Tensor

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.register_buffer("weight", weight)
        self.register_buffer("bias", bias)

    def forward(self, x: Any) -> Tensor:
        x = inputs.as_tensor(x, "x")
        inputs.check_width(x, self.weight.shape[-1])
        x = x.to(self.weight.device, torch.promote_types(x.dtype, self.weight.dtype))
        product = x @ self.weight.flatten(0, -2).to(x.dtype).T
        return product.unflatten(-1, self.bias.shape) + self.bias


def load_run(
    directory: str | os.PathLike[str],
    run: int | pd.Series | Mapping[str, Any] | None = None,
    /,
    *,
    replay: bool = False,
    spec: SpecLike | None = None,
    device: torch.device | str = "cpu",
    **columns: Any,
) -> nn.Module:
    """Return one finished run, ready to predict: its kept weights, or else the learner replayed.

    Args:
        run: A row of the results, or its position. Or name the run by keywords, such as
            ``k=4, seed=0``, which must match exactly one.
        replay: Return the learner itself, with all its state, even if weights were kept.
        spec: The spec to find the data by, if it has moved since the sweep ran.
    """
    manifest, tables = open_sweep(directory)
    number, chosen = _find(tables, run, columns), choose_device(device)
    if not replay:
        tile = tables.finished.tiles[tables.parts()[number]]
        part = read_bundle(tables.finished.directory.part(tile))
        if "weight" in part.arrays:
            own = tables.grid.locate(part) == number
            kept = (torch.from_numpy(part.arrays[name][own]) for name in ("weight", "bias"))
            return KeptRun(*kept).to(chosen)
    stored = (manifest["spec"], manifest["spec_name"], Path(manifest["spec_folder"]))
    grid, sources = expand(parse_spec(*stored) if spec is None else read_spec(spec))
    divisor = int(tables.divisors[number])
    runs = grid.locate(tables.grid.describe(np.array([number]), divisor))
    if runs[0] < 0:
        raise SweepError("that spec does not have this run.")
    batch = Batch(grid, Loader(sources, 0), runs, divisor, chosen)
    while batch.step < batch.n_steps:
        batch.advance(max(_CELLS_AT_A_TIME // batch.learner.n_features, 256), scored=False)
    return batch.module


def _find(tables: Tables, run: Any, columns: dict[str, Any]) -> int:
    if isinstance(run, Integral) and not columns:
        if not -len(tables.runs) <= int(run) < len(tables.runs):
            raise SweepError(f"there is no run {run}: {len(tables.runs):,} have finished.")
        return int(tables.runs[int(run)])
    keys = ["learner", *tables.learner_columns, *tables.data_columns, "seed", "fold"]
    if unknown := [key for key in columns if key not in keys]:
        raise SweepError(f"runs have no parameter {unknown[0]!r}. Theirs are {', '.join(keys)}.")
    given = {} if run is None else {key: run[key] for key in keys if key in run}
    found = tables.results().select(keys).to_pandas()
    for key, value in ({"fold": None} | given | columns).items():
        if isinstance(value, list | tuple):
            value = ",".join(item if isinstance(item, str) else f"{item:.15g}" for item in value)
        found = found[found[key].isna() if pd.isna(value) else found[key] == value]
        if found.empty:
            raise SweepError(f"no finished run has {key} = {value!r} and the other values given.")
    if len(found) > 1:
        differing = [key for key in keys if found[key].nunique(dropna=False) > 1]
        raise SweepError(f"{len(found):,} runs match. Choose their {', '.join(differing)} too.")
    return int(tables.runs[found.index[0]])
