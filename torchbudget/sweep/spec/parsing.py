"""Read a spec and check every key and value in it, without touching any data."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from pydantic import ValidationError

from torchbudget.core.settings import MAX_RUNS
from torchbudget.data.source import Source
from torchbudget.sweep.errors import SweepError
from torchbudget.sweep.spec.axes import axis
from torchbudget.sweep.spec.data_tables import data_axes, sources_of
from torchbudget.sweep.spec.learner_tables import find_learner, learner_axes
from torchbudget.sweep.spec.metrics import metrics_of
from torchbudget.sweep.spec.names import Names
from torchbudget.sweep.spec.options import Halving, Options
from torchbudget.sweep.spec.provenance import LearnerInfo, Metric
from torchbudget.sweep.spec.rank_by import ranked_metric
from torchbudget.sweep.spec.settings import size
from torchbudget.sweep.spec.writing import as_toml, first_fault

SpecLike: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]

MAX_TASKS = 100_000
EXAMPLES = Path(__file__).parents[2] / "specs"
_LARGEST_FILE = 2**26
_TABLE_COLUMNS = (
    *("learner", "learner_version", "seed", "fold", "status", "step", "regret", "risk", "cost"),
    *("examples_seen", "attributes_read", "labels_queried", "examples_stored"),
    *("online_error", "online_f1"),
)


@dataclass(frozen=True)
class Spec:
    name: str  # how messages refer to it
    text: str
    folder: Path  # what its paths are relative to
    options: Options
    learners: list[dict[str, list[Any]]]  # the axes of each table, "learner" and defaults included
    sources: list[tuple[Source, dict[str, str]]]  # each with those of its paths that are an axis
    classes: dict[str, LearnerInfo]
    metrics: tuple[Metric, ...]
    rank_by: Metric | None

    def error(self, place: str, fault: str) -> SweepError:
        return SweepError(f"{self.name}: {place}: {fault}")

    def check_size(self, n_tasks: int) -> None:
        _check_size(self.name, self.options, sum(map(size, self.learners)), n_tasks)


def read_spec(spec: SpecLike) -> Spec:
    """Return the spec in a dict, in a file, or among the package's examples by that name."""
    if isinstance(spec, Mapping):
        text, given = as_toml(spec)
        return parse_spec(text, "spec", Path.cwd(), given=given)
    path, examples = Path(spec).expanduser(), {p.stem: p for p in EXAMPLES.glob("*.toml")}
    if not os.path.isfile(path):
        path = examples.get(str(spec), path)
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        names = ", ".join(sorted(examples))
        raise SweepError(f"{path}: {error.strerror}. The example specs are {names}.") from None
    except UnicodeError:
        raise SweepError(f"{path} is not a spec: it is not UTF-8 text.") from None
    if len(text) > _LARGEST_FILE:
        raise SweepError(f"{path} is not a spec: it is over {_LARGEST_FILE // 2**20} MB.")
    return parse_spec(text, path.name, path.absolute().parent)


def parse_spec(
    text: str, name: str, folder: Path, importing: bool = True, given: dict[str, Any] | None = None
) -> Spec:
    """Without ``importing``, a user's code is taken only from modules that are imported already."""
    options, names = _options(text, name), Names(folder, importing, given or {})
    classes, learners = {}, []
    keeps_gaps = any("keep" in axis(t.get("missing"), False, "missing") for t in options.data)
    for index, table in enumerate(options.learners):
        place = f"{name}: learners[{index}]"
        learner, classes[learner] = find_learner(table, place, names)
        if keeps_gaps and "empty" in classes[learner].shared:
            table = {"empty": "skip"} | table
        learners.append(learner_axes(table, place, learner, classes[learner]))
    places = [f"{name}: data[{index}]" for index in range(len(options.data))]
    places = places if len(places) > 1 else [f"{name}: data"]
    data = [data_axes(*pair, names) for pair in zip(options.data, places, strict=True)]
    _check_size(name, options, sum(map(size, learners)), sum(map(size, data)))
    sources = [s for pair in zip(data, places, strict=True) for s in sources_of(*pair, names)]
    metrics, rank_by = metrics_of(options, name, names), ranked_metric(dict(options))
    spec = Spec(name, text, folder, options, learners, sources, classes, metrics, rank_by)
    _check_columns(spec)
    return spec


def _options(text: str, name: str) -> Options:
    try:
        options = Options(**tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise SweepError(f"{name} is not valid TOML: {error}.") from None
    except ValidationError as error:
        known = Halving if error.errors()[0]["loc"][:-1] == ("halving",) else Options
        raise SweepError(f"{name}: {first_fault(error, '', known)}") from None
    if options.folds and options.validation:
        raise SweepError(f"{name}: folds and validation each hold rows out. Keep one of them.")
    if options.halving and not (options.folds or options.validation):
        raise SweepError(f"{name}: halving ranks by validation scores. Add validation = 0.1.")
    return options


def _check_columns(spec: Spec) -> None:
    """Refuse a user's parameter that would share a column of the tables with something else."""
    scores = ("mse", "error", *(metric.name for metric in spec.metrics))
    columns = [*_TABLE_COLUMNS, *(f"{on}_{s}" for on in ("test", "validation") for s in scores)]
    owners = dict.fromkeys(columns, "the tables")
    parameters = {key: name for name, learner in spec.classes.items() for key in learner.roles}
    tasks = (source.columns() for source, _ in spec.sources)
    of_data = {key: str(task["source"]) for task in tasks for key in task}
    for keys in (parameters, of_data):
        for key in sorted(keys.keys() & owners.keys()):
            raise SweepError(
                f"{spec.name}: {keys[key]} and {owners[key]} both have {key!r}, and a table "
                "has one column of a name. Rename your own."
            )
        owners |= keys


def _check_size(name: str, options: Options, n_settings: int, n_tasks: int) -> None:
    n_seeds = len(options.seeds) if isinstance(options.seeds, list) else options.seeds
    n_splits = (options.folds or 0) + 1
    if (n_runs := n_settings * n_tasks * n_seeds * n_splits) > MAX_RUNS or n_tasks > MAX_TASKS:
        raise SweepError(
            f"{name}: the grid has {n_runs:,} runs ({n_settings:,} learner settings × {n_tasks:,} "
            f"data settings × {n_seeds:,} seeds{f' × {n_splits} splits' * (n_splits > 1)}). "
            f"The limits are {MAX_RUNS:,} runs and {MAX_TASKS:,} data settings. Split the spec."
        )
