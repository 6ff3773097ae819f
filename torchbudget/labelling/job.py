"""One call of `torchbudget pick`: read the files, learn, write the next rows, say what is known."""

import copy
import math
from collections import Counter
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from torchbudget.data.keys import checked
from torchbudget.data.preparing.mending import open_table, table_features
from torchbudget.data.reading.options import ReadingKeys, printable, quoted
from torchbudget.data.reading.table import Table, is_position, position
from torchbudget.data.reading.writing import write_csv
from torchbudget.data.source import DataError
from torchbudget.labelling import answers, sheets
from torchbudget.pool import quality
from torchbudget.pool.auto.scaling import Columns
from torchbudget.pool.sampler import PoolSampler

# Words of two or more letters, or one character of a script that puts no space between words.
_TERM = r"[\u3040-\u9fff]|[^\W\d_\u3040-\u9fff]{2,}"
_BESIDE_TEXT = 0.4  # the length of a row's other columns, where its terms have length 1
_MANY_TEXTS = 500  # from which a term that occurs once is dropped
_MOST_CLASSES_SHOWN = 40


class Job(NamedTuple):
    table: Path
    target: str
    texts: list[str]
    label_files: list[Path]
    out: Path
    predictions: Path | None
    n: int
    audit: float
    regression: bool | None
    seed: int


def run(job: Job, given_keys: dict[str, Any]) -> list[str]:
    """Do the job, and return the lines to print."""
    # A name that must be in the header finds it, also in a file of one column.
    named = job.texts[0] if job.texts and not is_position(job.texts[0]) else job.target
    table, keys = open_table(job.table, checked(ReadingKeys, {"target": named, **given_keys}))
    column = _target_column(table, job.target)
    target = job.target if column is None else table.names[column]
    sheets.require_replaceable(
        job.out, job.predictions, [job.table, *job.label_files], table, target
    )
    own: list[sheets.Answer]
    if column is None:
        own, notes = [], [f"{table.path} has no column {quoted(target)}, so it gives no labels."]
    else:
        own, notes = answers.answers_in(table, column, keys.general_marks)
    batches = [own, *(sheets.read_sheet(path, table, target, keys) for path in job.label_files)]
    every_answer = [answer for batch in batches for answer in batch]
    found = answers.interpret(every_answer, job.regression, keys.general_marks)
    x, feature_notes = _features(table, keys, column, job.texts)

    n_classes = None if found.classes is None else max(len(found.classes), 2)
    pool = PoolSampler(x, n_classes, audit=job.audit, seed=job.seed, device="cpu")
    pool._expects_more_classes = True
    history = copy.deepcopy(pool)  # only the stopping signal depends on the order of the files
    for batch in batches:
        rows = [answer.row for answer in batch if answer.row in found.labels]
        history.tell(rows, [found.labels[row] for row in rows])
    unanswered = sorted(found.blank)
    pool.tell([*found.labels, *unanswered], [*found.labels.values(), *[math.nan] * len(unanswered)])

    lines = [*table.notes, *notes, *feature_notes, *found.remarks, *_counts(found, len(table))]
    if pool.examples_seen.item():
        lines += [*_estimate(pool, found), _advice(history, len(found.labels) == len(table))]
    predictions = job.predictions and _predictions(pool, found.classes)
    rows = sorted([*pool.ask(job.n)[0].tolist(), *unanswered][: job.n])  # audit rows are mixed in
    if rows:
        write_csv(job.out, sheets.sheet(table, target, rows))
        lines.append(
            f"Wrote {len(rows):,} rows to {job.out}. Fill in {quoted(target)}, with "
            f"{answers.COULD_NOT} where you cannot tell, and add it to the next call's --labels."
        )
    elif job.n:
        lines.append(f"No row is left to label, so {job.out} was not written.")
    if job.predictions:
        write_csv(job.predictions, predictions)
        lines.append(f"Wrote the predictions to {job.predictions}.")
    return list(map(printable, lines))


def _target_column(table: Table, target: str) -> int | None:
    """A table may lack the column. One with nearly that name is more likely a slip."""
    is_slip = is_position(target) or get_close_matches(target, table.names, 1, cutoff=0.8)
    column = table.find(target, "--target") if is_slip else position(table.names, target)
    name = target if column is None else table.names[column]
    if (position([sheets.ROW], name) is not None and not is_position(name)) or not name.strip():
        raise DataError(f"the target cannot be called {quoted(name)}. Give it another name.")
    return column


def _features(
    table: Table, keys: ReadingKeys, target: int | None, text_names: list[str]
) -> tuple[Any, list[str]]:
    texts = [table.find(name, "--text") for name in text_names]
    if target in texts:
        raise DataError("--text and --target name the same column.")
    leave_out = texts if target is None else [*texts, target]
    x, notes = table_features(table, keys.updated(target=target), leave_out)
    if not texts:
        if not x.shape[1]:
            raise DataError(
                f"{table.path} has no column to learn from. Name a column of free text with --text."
            )
        return x, notes

    from scipy import sparse
    from sklearn.feature_extraction.text import TfidfVectorizer

    documents = [" ".join(cells) for cells in zip(*map(table.text, texts), strict=True)]
    least = 2 if len(table) >= _MANY_TEXTS else 1
    vectorizer = TfidfVectorizer(sublinear_tf=True, token_pattern=_TERM, min_df=least)
    try:
        terms = vectorizer.fit_transform(documents)
    except ValueError as error:
        raise DataError(f"--text {quoted(text_names[0])} holds no words to learn from.") from error
    if not x.shape[1]:
        return terms, notes
    x = Columns.fit(torch.from_numpy(x))(torch.from_numpy(x)).numpy()
    x *= _BESIDE_TEXT / max(math.sqrt(np.square(x).sum(1).mean()), 1)
    return sparse.hstack([terms, sparse.csr_array(x)], format="csr"), notes


def _counts(found: answers.Labelling, n_rows: int) -> list[str]:
    counts = Counter(label for label in found.labels.values() if not math.isnan(label))
    lines = [f"{counts.total():,} of {n_rows:,} rows are labelled."]
    if found.classes is None:
        lines.append(
            "The target is taken for a quantity. If its values are classes, give --classes."
        )
    else:
        shown = counts.most_common(_MOST_CLASSES_SHOWN)
        lines += [f"  {found.classes[int(label)]:.60}: {count:,}" for label, count in shown]
        lines += [f"  and {len(counts) - len(shown):,} more classes"] * (len(counts) > len(shown))
    if n_without := len(found.labels) - counts.total():
        lines.append(f"Left out, as in conflict or marked {answers.COULD_NOT}: {n_without:,}.")
    if found.blank:
        lines.append(f"Picked and still blank: {len(found.blank):,}. They return only at the end.")
    return lines


def _estimate(pool: PoolSampler, found: answers.Labelling) -> list[str]:
    if found.classes is None:
        error = float(next(pool._models())[1].left_out_error())
        return [f"Root mean squared error, with each label left out in turn: {error:.3g}."]
    if len(found.classes) < 2:
        return ["Accuracy: no estimate, since the labels hold only one class."]
    audit = pool._audit()
    estimate, low, high = map(float, quality.interval(audit, pool.n_rows))
    if math.isnan(estimate):
        lines = ["Accuracy: no estimate, since there is no audit row to go by."]
    else:
        lines = [
            f"Accuracy on the table: about {estimate:.0%} (95% interval {low:.1%} to {high:.1%}), "
            f"from {int(audit.n_sampled):,} audit rows."
        ]
    if pool._has_rare_class(audit):
        lines.append(
            "A class is rare, so accuracy says little: read the rows predicted to be in it."
        )
    return lines


def _advice(history: PoolSampler, is_finished: bool) -> str:
    if is_finished:
        return "You can stop: every row has an answer."
    if history.status == ["stalled"]:
        return "Go on: a class has no label yet."
    stability = float(history.stability())
    if math.isnan(stability):
        return "Go on: it is too early to tell whether the predictions have settled."
    measure = f"(stability {stability:.3f}; {quality.SETTLED} is enough)"
    if stability >= quality.SETTLED:
        return f"You can stop: the predictions have settled {measure}."
    return f"Go on: the predictions are still changing {measure}."


def _predictions(pool: PoolSampler, classes: list[str] | None) -> pd.DataFrame:
    predicted: Any = ""
    chance: Any = ""
    predictor = pool._predictor()
    margins = predictor(pool._pool.features)
    if classes is None:
        predicted = margins[:, 0, 0].numpy() if pool.examples_seen.item() else ""
    elif len(classes) == 1:
        predicted = classes[0]
    elif classes:
        chances, best = predictor.probabilities(margins)[:, 0].max(1)
        predicted, chance = np.array(classes, object)[best.numpy()], chances.numpy().round(4)
    columns = (np.arange(pool.n_rows), predicted, chance)
    return pd.DataFrame(dict(zip(sheets.PREDICTION_COLUMNS, columns, strict=True)))
