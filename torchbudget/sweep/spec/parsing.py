"""Read a spec and check every key and value in it, without touching any data."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from pydantic import ValidationError

from torchbudget.core.settings import MAX_RUNS
from torchbudget.data.source import Source
from torchbudget.sweep.errors import SweepError
from torchbudget.sweep.spec.axes import axis
from torchbudget.sweep.spec.data_tables import data_axes, sources_of
from torchbudget.sweep.spec.grid import EDITION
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
    *("online_error", "online_f1", "test_rows", "test_overlap", "test_rows_numbered"),
)


class SpecText(NamedTuple):
    text: str
    name: str  # how messages refer to it
    folder: Path  # what its paths are relative to
    given: dict[str, Any]  # the classes, functions and tensors of a dict spec


@dataclass(frozen=True)
class Spec:
    name: str
    text: str
    folder: Path
    options: Options
    learners: list[dict[str, list[Any]]]  # axes, "learner" and defaults included
    places: list[str]  # of the table that each of those is from
    sources: list[tuple[Source, dict[str, str]]]  # each with those of its paths that are an axis
    classes: dict[str, LearnerInfo]
    metrics: tuple[Metric, ...]
    rank_by: Metric | None
    edition: int
    names: Names

    def error(self, place: str, fault: str) -> SweepError:
        return SweepError(f"{self.name}: {place}: {fault}")

    def check_size(self, n_tasks: int) -> None:
        _check_size(self.name, self.options, sum(map(size, self.learners)), n_tasks)


def read_spec(spec: SpecLike) -> Spec:
    return parse_spec(spec_text(spec))


def spec_text(spec: SpecLike) -> SpecText:
    """Return the spec in a dict, in a file, or among the package's examples by that name."""
    if isinstance(spec, Mapping):
        text, given = as_toml(spec)
        return SpecText(text, "spec", Path.cwd(), given)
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
    return SpecText(text, path.name, path.absolute().parent, {})


def parse_spec(
    spec_text: SpecText,
    edition: int | None = None,
    former_digests: dict[str, str] | None = None,
    importing: bool = True,
) -> Spec:
    """Return a spec with the defaults of a directory's edition, if it is begun.

    Args:
        former_digests: As ``Names`` has them. New ones are added.
        importing: If not, a user's code is taken only from modules that are imported already.
    """
    text, name, folder, given = spec_text
    options = _options(text, name)
    if edition and options.edition not in (None, edition):
        raise SweepError(
            f"{name}: edition = {options.edition}: the directory was begun with edition {edition}. "
            "Choose another directory."
        )
    edition = edition or options.edition or EDITION
    names = Names(folder, importing, given, (former_digests if edition == 1 else None))
    classes: dict[str, LearnerInfo] = {}
    learners, of_tables = [], []
    keeps_gaps = any("keep" in axis(t.get("missing"), False, "missing") for t in options.data)
    has_table = any("file" in axis(t.get("source"), False, "source") for t in options.data)
    for index, table in enumerate(options.learners):
        place = f"{name}: learners[{index}]"
        learner, info = find_learner(table, place, names)
        if keeps_gaps and "empty" in info.shared:
            table = {"empty": "skip"} | table
        if has_table and edition > 1 and "bend" in info.shared:
            table = {"bend": True} | table
        axes, classes[learner] = learner_axes(
            table, place, learner, classes.get(learner, info), names
        )
        learners += axes
        of_tables += [f"learners[{index}]"] * len(axes)
    places = [f"{name}: data[{index}]" for index in range(len(options.data))]
    places = places if len(places) > 1 else [f"{name}: data"]
    data = [data_axes(*pair, names) for pair in zip(options.data, places, strict=True)]
    _check_size(name, options, sum(map(size, learners)), sum(map(size, data)))
    sources = [s for pair in zip(data, places, strict=True) for s in sources_of(*pair, names)]
    metrics, rank_by = metrics_of(options, name, names), ranked_metric(dict(options))
    spec = Spec(
        name,
        text,
        folder,
        options,
        learners,
        of_tables,
        sources,
        classes,
        metrics,
        rank_by,
        edition,
        names,
    )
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
