"""One call of `torchbudget pick`: read the files, learn, write the next rows, say what is known."""

from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from torchbudget.data.keys import checked
from torchbudget.data.preparing.fitting import Fitted, fit_preparation
from torchbudget.data.reading.formats import open_table
from torchbudget.data.reading.options import ReadingKeys, is_position, plain, printable, quoted
from torchbudget.data.reading.table import Table, position
from torchbudget.data.source import DataError
from torchbudget.labelling import answers, label_studio, outputs, sheets
from torchbudget.labelling.audit import Sample
from torchbudget.labelling.keys import Key, audit_mark
from torchbudget.labelling.learning import Learning
from torchbudget.labelling.rows import KEY, ROW, Batch, Rows
from torchbudget.labelling.statement import Statement
from torchbudget.model.file import require_replaceable

_NARROWEST = 0.001


class Job(NamedTuple):
    table: Path
    target: str
    out: Path
    label_files: tuple[Path, ...] = ()
    predictions: Path | None = None
    save: Path | None = None
    names: Path | None = None
    texts: tuple[str, ...] = ()
    encoder: str | None = None
    n: int = 50
    audit: float = 0.1
    width: float | None = None
    regression: bool | None = None
    seed: int = 0


def run(job: Job, given_keys: dict[str, Any]) -> list[str]:
    """Do the job, and return the lines to print."""
    _check(job)
    names = answers.read_names(job.names) if job.names else []
    table = open_table(job.table, checked(ReadingKeys, given_keys), [job.target, *job.texts])
    column, marks = _target_column(table, job.target), table.keys.general_marks
    target = job.target if column is None else table.names[column]
    own: list[answers.Answer] = []
    notes = [f"{table.path} has no column {quoted(target)}, so it gives no labels."]
    if column is not None:
        own, notes = answers.answers_in(table, column, marks, names, job.regression is not None)
    if job.predictions:
        outputs.earlier_predictions(job.predictions, target)
    leave_out = [] if column is None else [column]
    fitted = fit_preparation(table, leave_out=leave_out, texts=job.texts, encoder=job.encoder)
    rows = Rows(table, target, fitted.preparation.columns, fitted.is_usable)
    if job.n:
        sheets.require_blank(job.out, rows)
    filled = sheets.read_sheets(job.label_files, rows)
    batches = [own, *filled.answers]
    every_answer = [answer for batch in batches for answer in batch]
    found = answers.interpret(every_answer, job.regression, marks, names)
    if job.width and found.classes is None:
        raise DataError("--width is that of an accuracy, but the target is taken for a quantity.")
    lines = [
        *table.notes,
        *notes[: not table.holds],
        *fitted.notes,
        *filled.remarks,
        *found.remarks,
    ]

    learning = Learning(rows, fitted.features.joined(), found, _named(fitted, names), job.seed)
    sample = learning.sample(filled.keys, filled.answers)
    statement = Statement(learning, sample, batches, job.width)
    lines += [*learning.remarks(), *statement.lines()]
    lines += _write_next(job, learning, sample, statement.n_wanted)
    if job.predictions:
        outputs.write_predictions(job.predictions, learning)
        lines.append(f"Wrote the predictions to {job.predictions}.")
    if job.save:
        lines.append(outputs.save_model(job.save, learning, fitted.preparation))
    return list(map(printable, lines))


def _check(job: Job) -> None:
    if not 0 <= job.audit <= 1:
        raise DataError(f"--audit is a share from 0 to 1, and not {job.audit:g}.")
    if job.width is not None and not _NARROWEST <= job.width < 1:
        raise DataError(f"--width is a share, such as 0.1 for ten points, and not {job.width:g}.")
    if job.names and job.regression:
        raise DataError("--names lists classes, but --regression says that there are none.")
    written = {"--out": job.out, "--predictions": job.predictions, "--save": job.save}
    sheets.require_apart(written, [job.table, *job.label_files, *filter(None, [job.names])])
    if job.save:
        require_replaceable(job.save)


def _target_column(table: Table, target: str) -> int | None:
    """A table may lack the column. One with nearly that name is more likely a slip."""
    is_slip = is_position(target) or get_close_matches(target, table.names, 1, cutoff=0.8)
    column = table.find(target, "--target") if is_slip else position(table.names, target)
    name = target if column is None else table.names[column]
    if plain(name) in ("", ROW, KEY) or (table.holds and column == 0):
        raise DataError(f"the target cannot be called {quoted(name)}. Give it another name.")
    return column


def _named(fitted: Fitted, names: list[str]) -> Any:
    """Return the classes' names as rows of text, if the table has texts to set them beside."""
    if not names or not any(c.kind == "free_text" for c in fitted.preparation.columns):
        return None
    return fitted.preparation.of_texts([name.replace("_", " ") for name in names]).joined()


def _write_next(job: Job, learning: Learning, sample: Sample, n_wanted: int) -> list[str]:
    if not job.n:
        return []
    # Rounded so that the share holds over many small batches.
    before = int(learning.is_taken.sum())
    usual = int((before + job.n) * job.audit + 0.5) - int(before * job.audit + 0.5)
    catching_up = min(sample.n_newer, (job.n + 1) // 2) * (job.audit > 0)
    audited = sample.queue[: min(max(usual, catching_up, n_wanted), job.n)].tolist()
    places = sorted(learning.ask(job.n, audited))  # so that the audit rows are mixed in
    if not places:
        return [f"No row is left to label, so {job.out} was not written."]

    rows, classes, picked = learning.rows, learning.found.classes, learning.members[places].tolist()
    marks = (np.isin(places, audited) * audit_mark(job.seed)).tolist()
    keys = map(Key, rows.keys[picked].tolist(), marks, rows.have_twins(picked).tolist())
    guesses = {}
    if classes and len(classes) > 1 and learning.outputs is not None:
        chances, best = (part.tolist() for part in learning.outputs[places].max(1))
        guesses = {row: (classes[k], p) for row, k, p in zip(picked, best, chances, strict=True)}
    by_row = dict(zip(picked, keys, strict=True))
    sheets.write_sheet(job.out, Batch(rows, by_row, classes, learning.found.is_closed, guesses))
    if job.out.suffix.lower() == ".json":
        return [
            f"Wrote {len(picked):,} tasks to {job.out}. Import them into Label Studio, and add its "
            "JSON export to the next call's --labels. The project's labelling interface is:",
            label_studio.interface(rows),
        ]
    return [
        f"Wrote {len(picked):,} rows to {job.out}. Fill in {quoted(rows.target)}, with "
        f"{answers.COULD_NOT} where you cannot tell, and add it to the next call's --labels."
    ]
