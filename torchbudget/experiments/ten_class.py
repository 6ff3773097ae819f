"""MNIST from a stated number of labels, chosen by SS or at random: ten digits, then two."""

import pandas as pd
from matplotlib.axes import Axes

from torchbudget.experiments.study import Spec, Sweep
from torchbudget.report import drawing
from torchbudget.report.drawing import COLOURS, CONTROL
from torchbudget.report.page import Page
from torchbudget.report.summary import over_seeds
from torchbudget.sweep.results.controls import RANDOM_LABELS

TITLE = "MNIST from few labels"

_DIGITS: Spec = {"source": "mnist", "normalize": True}
_PAIR: Spec = _DIGITS | {"classes": [3, 5]}
_DIGITS_ROWS, _PAIR_ROWS = 60_000, 11_552
_STYLES = {"ss": {"color": COLOURS[0]}, RANDOM_LABELS: CONTROL}


def specs(quick: bool) -> dict[str, Spec]:
    n_examples = 3000 if quick else _DIGITS_ROWS
    digits = _DIGITS | ({"n_examples": n_examples} if quick else {})
    budgets = [100, 200] if quick else [100, 300, 1000]
    return {
        "ten-digits": {
            "seeds": 3 if quick else 5,
            "validation": 0,
            "curve": 1,
            "data": digits,
            "learners": _samplers(budgets, n_examples, kernel=["linear", "rbf"]),
        },
        "three-or-five": {
            "seeds": 4 if quick else 30,
            "curve": 1,
            "data": _PAIR,
            "learners": _samplers([58, 116] if quick else [58, 116, 231, 578], _PAIR_ROWS),
        },
        # With every label, the order of the rows does not matter: one seed is enough.
        "every-label": {"curve": 1, "data": [digits, _PAIR], "learners": [{"name": "rls"}]},
    }


def _samplers(budgets: list[int], n_rows: int, **model: list[str]) -> list[Spec]:
    return [
        *({"name": "ss", "rate": n / n_rows, "max_labels": n, **model} for n in budgets),
        # The rows are shuffled, so the first n are a random sample of exactly that size.
        {"name": RANDOM_LABELS, "rate": 1, "max_labels": budgets, **model},
    ]


def write(page: Page, sweeps: dict[str, Sweep]) -> None:
    digits, pair, full = (
        tables.results.assign(accuracy=100 * (1 - tables.results["test_error"]))
        for _, tables in sweeps.values()
    )
    full_digits, full_pair = full.sort_values("classes", na_position="first")["accuracy"]
    page.text(
        "SS is given a number of labels as rate and max_labels, and nothing is tuned: reg and the "
        "RBF kernel's gamma are 1. Rows have unit length. With ten digits, one weight vector a "
        "class shares one matrix, and a query buys the whole label. There are no published "
        "figures to compare with."
    )
    views = (
        ("ten digits, linear", digits[digits["kernel"] == "linear"], full_digits),
        ("ten digits, RBF", digits[digits["kernel"] == "rbf"], None),
        ("3 vs 5, linear", pair, full_pair),
    )
    path = page.folder / "ten-class.png"
    with drawing.figure(path, len(views), panel=(3.4, 3.2)) as panels:
        panels[1].sharey(panels[0])
        for panel, (title, runs, ceiling) in zip(panels, views, strict=True):
            means = over_seeds(runs, ["learner", "max_labels"], "accuracy", ["labels_queried"])
            _draw(panel, title, means, ceiling)
            every_label = "" if ceiling is None else f" With every label, RLS has {ceiling:.1f}."
            page.table(
                _table(runs, means),
                f"Test accuracy (%), {title}: means over {runs['seed'].nunique()} shuffles, with "
                f"95% intervals.{every_label}",
            )
        drawing.legend_below(panels, 3)
    page.picture(path, "Test accuracy against labels. Bands are 95% intervals over shuffles.")


def _draw(panel: Axes, title: str, means: pd.DataFrame, ceiling: float | None) -> None:
    for learner, line in means.groupby("learner", observed=True):
        drawing.band(panel, line["labels_queried"], line, learner, marker="o", **_STYLES[learner])
    if ceiling is not None:
        panel.axhline(ceiling, color="grey", linestyle=":", label="rls, every label")
    panel.set(title=title, xlabel="labels", ylabel="test accuracy (%)")
    drawing.log_scale(panel, "x")


def _table(runs: pd.DataFrame, means: pd.DataFrame) -> pd.DataFrame:
    least = runs.groupby(["learner", "max_labels"], observed=True)[["accuracy", "labels_queried"]]
    least, columns = least.min(), {}
    for learner in _STYLES:
        own = means[means["learner"] == learner].set_index("max_labels")
        columns[learner] = own.apply(
            lambda p: f"{p['mean']:.1f} ± {p.high - p['mean']:.1f}", axis=1
        )
        columns[f"{learner}, worst run"] = least.loc[learner, "accuracy"].map("{:.1f}".format)
    columns["fewest labels that ss took"] = least.loc["ss", "labels_queried"]
    return pd.DataFrame(columns).rename_axis("labels").reset_index()
