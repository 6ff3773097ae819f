"""Get one run of a sweep back as a module."""

import os
import tomllib
import warnings
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tomli_w
import torch
from torch import Tensor, nn

from torchbudget.core import inputs
from torchbudget.core.files import read_bundle
from torchbudget.data.source import Source
from torchbudget.sweep.drivers.base import Driver
from torchbudget.sweep.errors import SweepError
from torchbudget.sweep.results.tables import open_sweep
from torchbudget.sweep.running.batch import Batch
from torchbudget.sweep.running.loading import Loader
from torchbudget.sweep.running.machine import Machine, choose_device
from torchbudget.sweep.spec import prices
from torchbudget.sweep.spec.grid import Grid, expand
from torchbudget.sweep.spec.parsing import Spec, SpecLike, SpecText, parse_spec, spec_text
from torchbudget.sweep.spec.writing import NONE

_CELLS_AT_A_TIME = 2**22
_LEVELS_UP = 4
_ANY_LEARNER = {"name": "ridge"}


class KeptRun(nn.Module):
    """A run's stored weights. It predicts as its learner did: [rows, 1] or [rows, 1, classes]."""

    weight: Tensor
    bias: Tensor
    _weight_rest: Tensor
    _bias_rest: Tensor

    def __init__(self, weight: Tensor, bias: Tensor, dtype: torch.dtype, has_classes: bool) -> None:
        super().__init__()
        self.has_classes = has_classes
        for name, exact in (("weight", weight), ("bias", bias)):
            self.register_buffer(name, exact.to(dtype))
            # Beside a column with a large offset, what rounding takes off would matter.
            self.register_buffer(f"_{name}_rest", exact - exact.to(dtype), persistent=False)

    def exact(self) -> tuple[Tensor, Tensor]:
        return self.weight.double() + self._weight_rest, self.bias.double() + self._bias_rest

    def forward(self, x: Any) -> Tensor:
        x = inputs.as_tensor(x, "x")
        inputs.check_width(x, self.weight.shape[-1])
        weight, bias = self.exact()
        product = x.to(weight) @ weight.flatten(0, -2).T
        dtype = torch.promote_types(x.dtype, self.weight.dtype)
        return (product.unflatten(-1, bias.shape) + bias).to(dtype)

    def predict(self, x: Any) -> Tensor:
        """Return [rows, 1] as the sweep's data has its targets: ±1, class numbers or values."""
        outputs = self(x)
        if self.bias.dim() > 1:
            return outputs.argmax(-1)
        return torch.where(outputs > 0, 1, -1) if self.has_classes else outputs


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
        spec: The spec to find the data by, if that has moved apart from the sweep.

    A user's learner or source is taken only from a module that is already imported.
    """
    sweep, chosen = StoredSweep(directory, spec), choose_device(device)
    number = int(sweep.tables.runs[sweep.position(run, columns)])
    kept = None if replay else sweep.kept(number)
    return sweep.replay(number, chosen).replayed() if kept is None else kept.to(chosen)


class StoredSweep:
    """A directory's finished runs. A run's number is its place in the stored grid."""

    def __init__(self, directory: str | os.PathLike[str], spec: SpecLike | None) -> None:
        self.manifest, self.tables = open_sweep(directory)
        self._given = None if spec is None else self._parsed(spec_text(spec), importing=True)
        if not len(self.tables.runs):
            raise SweepError(f"no run in {directory} has finished yet.")

    def keys_of(self, run: Any, columns: dict[str, Any]) -> dict[str, Any]:
        """Return the values that a row of the results and some keywords give to runs' keys."""
        if unknown := [key for key in columns if key not in self._keys]:
            known = ", ".join(self._keys)
            raise SweepError(f"runs have no parameter {unknown[0]!r}. Theirs are {known}.")
        return ({} if run is None else {k: run[k] for k in self._keys if k in run}) | columns

    def position(self, run: Any, columns: dict[str, Any]) -> int:
        """Return the position in the results of the one run that is named."""
        n_runs = len(self.tables.runs)
        if isinstance(run, Integral):
            if columns:
                raise SweepError("name a run by its position or by keywords, not by both.")
            if not -n_runs <= int(run) < n_runs:
                raise SweepError(f"there is no run {run}: {n_runs:,} have finished.")
            return int(run) % n_runs
        wanted = {"fold": None} | self.keys_of(run, columns)
        found = matching(self.tables.results(self._keys).to_pandas(), wanted)
        if len(found) > 1:
            differing = [key for key in self._keys if found[key].nunique(dropna=False) > 1]
            raise SweepError(f"{len(found):,} runs match. Choose their {', '.join(differing)} too.")
        return int(found.index[0])

    def kept(self, number: int) -> KeptRun | None:
        finished = self.tables.finished
        part = read_bundle(finished.directory.part(finished.tiles[self.tables.parts()[number]]))
        if "weight" not in part.arrays:
            return None
        own = self.tables.grid.locate(part) == number
        weight, bias = (torch.from_numpy(part.arrays[name][own]) for name in ("weight", "bias"))
        family = self.tables.grid.learners[self.tables.grid.learner_of(number)].family
        has_classes = any(name.endswith("_error") for name in part.header["measures"])
        return KeptRun(
            weight, bias, torch.float64 if family == "labels" else torch.float32, has_classes
        )

    def source(self, number: int) -> Source:
        """Return a run's data, which is checked to be what the run learnt from."""
        return self._expanded(number, with_learner=False)[1][0]

    def replay(self, number: int, device: torch.device | str) -> Driver:
        """Return a run's driver, advanced to its end."""
        name, divisor = self.tables.grid.learner_of(number), int(self.tables.divisors[number])
        grid, sources = self._expanded(number, with_learner=True)
        runs = grid.locate(self.tables.grid.describe(np.array([number]), divisor))
        its = self.tables.grid.learners[name]
        if runs[0] < 0 and self._given and not (its.code or its.contestants):
            raise SweepError("that spec does not have this run.")
        if runs[0] < 0:
            raise SweepError(
                f"this run cannot be replayed: the code or the settings of {name} are no longer "
                "those that made it. Run the sweep again."
            )
        stored = int(self.tables.finished.last(divisor, "learner_version")[number])
        if stored != (version := grid.learners[name].version):
            warnings.warn(
                f"This run was made by version {stored} of {name} and is replayed by version "
                f"{version}, so it may not match its stored scores. `torchbudget sweep "
                "--recompute` brings those up to date.",
                stacklevel=3,
            )
        batch = Batch(grid, Loader(sources, 0, grid), runs, divisor, Machine.of(device))
        while batch.step < batch.n_steps:
            batch.advance(
                max(_CELLS_AT_A_TIME // batch.driver.job.shape.n_features, 256), scored=False
            )
        return batch.driver

    @property
    def _keys(self) -> list[str]:
        return ["learner", *self.tables.learner_columns, *self.tables.data_columns, "seed", "fold"]

    def _expanded(self, number: int, with_learner: bool) -> tuple[Grid, list[Source]]:
        """Return the spec's grid on the task of this run alone."""
        stored = self.tables.grid
        place = stored.places(np.array(number))
        task, setting = stored.tasks[int(place.task)], stored.settings.row(int(place.setting))
        table = _as_table(setting) if with_learner else _ANY_LEARNER
        spec = self._given or self._stored_spec(task.columns["source"], table)
        here = self.tables.finished.directory.path.resolve()
        own = [
            pair for pair in spec.sources if pair[0].columns()["source"] == task.columns["source"]
        ]
        if not self._given:
            own = [(_found(source, here), paths) for source, paths in own if paths == task.paths]
        if own:
            grid, sources = expand(replace(spec, sources=own))
            alike = [
                i
                for i, other in enumerate(grid.tasks)
                if task.columns.items() <= other.columns.items()
            ]
            for index in (i for i in alike if grid.tasks[i].fingerprint == task.fingerprint):
                return replace(grid, tasks=[grid.tasks[index]], splits=stored.splits), [
                    sources[index]
                ]
            if alike:
                files = [
                    getattr(sources[alike[0]], key) for key in sorted(sources[alike[0]].path_keys)
                ]
                name = ", ".join(map(str, filter(None, files))) or task.columns["source"]
                raise SweepError(
                    f"the data ({name}) has changed since this run was made. Restore it, or give "
                    "a spec that names the old data."
                )
        raise SweepError("that spec does not have this run.")

    def _stored_spec(self, source: str, learner: dict[str, Any]) -> Spec:
        """Return the spec without such code of a user's as this run can do without."""
        spec = tomllib.loads(self.manifest["spec"])
        data = spec["data"] if isinstance(spec["data"], list) else [spec["data"]]
        spec["data"] = [t | {"source": source} for t in data if source in np.ravel(t["source"])]
        spec["learners"] = [learner]
        text = tomli_w.dumps({k: v for k, v in spec.items() if k not in ("metrics", "rank_by")})
        folder = self.tables.finished.directory.spec_folder(self.manifest)
        return self._parsed(SpecText(text, self.manifest["spec_name"], folder, {}), importing=False)

    def _parsed(self, text: SpecText, importing: bool) -> Spec:
        past = self.tables.finished.directory.past()
        return parse_spec(text, past.edition, past.former_digests, importing)


def _as_table(setting: dict[str, Any]) -> dict[str, Any]:
    """Return a stored setting as a spec would write it."""
    table = {"name": setting.pop("learner")}
    for key, value in setting.items():
        table[key] = (
            NONE if value is None else prices.as_given(value) if key in prices.KEYS else value
        )
    return table


def matching(results: pd.DataFrame, wanted: dict[str, Any]) -> pd.DataFrame:
    for key, value in wanted.items():
        if isinstance(value, list | tuple):
            value = ",".join(item if isinstance(item, str) else f"{item:.15g}" for item in value)
        column = results[key]
        is_text = pd.api.types.infer_dtype(column) == "string"  # as `target` is, even for -1
        results = results[
            column.isna() if pd.isna(value) else column == (str(value) if is_text else value)
        ]
        if results.empty:
            raise SweepError(f"no finished run has {key} = {value!r} and the other values given.")
    return results


def _found(source: Source, directory: Path) -> Source:
    """Return a source whose missing files are looked for around a sweep that has moved."""
    moved = {}
    for key in source.path_keys:
        if (path := getattr(source, key)) and not path.exists():
            parts = Path(os.path.normpath(path)).parts
            tails = (Path(*parts[start:]) for start in range(1, len(parts)))
            places = (folder / tail for tail in tails for folder in directory.parents[:_LEVELS_UP])
            moved[key] = next(filter(os.path.exists, places), path)
    return source.model_copy(update=moved) if moved else source
