"""Pairs of MNIST digits from four pixels an image (Cesa-Bianchi et al., 2011)."""

from typing import Any

import pandas as pd

from torchbudget.experiments import fixed_total, three_or_five
from torchbudget.experiments.study import Spec, Sweep, chosen_on_validation
from torchbudget.report import drawing
from torchbudget.report.drawing import COLOURS
from torchbudget.report.page import Page
from torchbudget.sweep.results.wording import TITLES

TITLE = "Pairs of MNIST digits from four pixels an image"

GRIDS: dict[str, dict[str, list[float]]] = {
    "ridge": {"reg": [1, 10, 100, 1000]},
    "lasso": {"radius": [4, 8, 16, 32]},
    "baseline": {"k": [4], "radius": [2, 4, 8, 16]},
    "aer": {"k": [4], "radius": [4, 6, 8, 12, 16], "lam": [3, 4, 6, 8, 12, 16, 24, 32]},
    "aerr": {"k": [4], "radius": [1, 2], "eta": [2e-5, 4e-5]},
    "two-phase-aerr": {"k": [4], "radius": [1, 2], "eta": [2e-5, 4e-5]},
    "aelr": {"k": [4], "radius": [3, 6], "eta": [1.5e-3, 3e-3, 6e-3]},
    "two-phase-aelr": {"k": [4], "radius": [3, 6], "eta": [3e-3, 6e-3, 1.2e-2]},
    "adaptive-moments": {"k": [4]},
}
# Folder: its learners, and the folds that choose their parameters.
PARTS = {
    "aer": (["aer"], 10),
    "controls": (["ridge", "lasso", "baseline"], 10),
    "newer": (["aerr", "two-phase-aerr", "aelr", "two-phase-aelr"], 3),
    "adaptive-moments": (["adaptive-moments"], None),
}
# The median squared error and sign error, and the squared error on 3 vs 5 (read off plots).
# AELR's are from Kukliansky and Shamir (2015), with five reads.
PUBLISHED = pd.DataFrame.from_dict(
    {
        "ridge": (0.110, 0.013, 0.239),
        "lasso": (0.222, 0.011, 0.402),
        "baseline": (0.812, None, 0.839),
        "aer": (0.320, 0.035, 0.653),
        "aelr": (None, None, 0.543),
        "two-phase-aelr": (None, None, 0.447),
    },
    orient="index",
    columns=["test_mse", "test_error", "three_or_five"],
)


def specs(quick: bool) -> dict[str, Spec]:
    pairs = {"classes": [[3, 5], [0, 1]], "n_examples": 4000} if quick else {"classes": "all-pairs"}
    sweeps = {}
    for part, (names, folds) in PARTS.items():
        learners = [{"name": name, **GRIDS[name]} for name in names]
        sweeps[part] = {
            "seeds": 1 if quick else 10,
            "curve": 1,
            **({"folds": 2 if quick else folds} if folds else {}),
            # AdaptiveMoments is given nothing that it does not pay for.
            "data": {"source": "mnist", **pairs, "test_fraction": 0.1, "center": bool(folds)},
            "learners": learners,
        }
    return sweeps | three_or_five.specs(quick) | fixed_total.specs(quick)


def write(page: Page, sweeps: dict[str, Sweep]) -> None:
    runs = pd.concat(sweeps[part].tables.results for part in PARTS)
    runs = chosen_on_validation(runs, ["learner", "classes", "seed"])
    by_pair = runs.groupby(["learner", "classes"], observed=True)[["test_mse", "test_error"]].mean()
    page.text(
        "Each pair's images are split 90/10 at random. For every split, cross-validation on the "
        "training part chooses a learner's parameters, and a run on all of that part is tested, "
        "with every pixel. Ridge and Lasso read all 784 pixels in training, and the others 4."
    )
    page.warning(
        "All but AdaptiveMoments were given centred pixels and tuned on fully read rows. Both use "
        "information outside the budget. The paper gives neither its scaling nor its grids."
    )
    page.table(
        _table(by_pair, runs.groupby("learner", observed=True)["seed"].nunique()),
        f"Test errors: medians over {runs['classes'].nunique()} pairs of the mean over splits.",
    )
    _draw_pairs(page, by_pair)
    three_or_five.write(page, sweeps)
    fixed_total.write(page, sweeps)


def _table(by_pair: pd.DataFrame, splits: pd.Series) -> pd.DataFrame:
    ours = by_pair.groupby("learner", observed=True).median()
    ours["three_or_five"] = by_pair["test_mse"].xs("3,5", level="classes")
    table = pd.DataFrame({"learner": list(GRIDS), "splits": splits}, index=list(GRIDS))
    for column, title, form in (
        ("test_mse", "squared error", "{:.3f}"),
        ("test_error", "sign error", "{:.1%}"),
        ("three_or_five", "squared error, 3 vs 5", "{:.3f}"),
    ):
        table[title] = ours[column].map(form.format)
        table[f"published {title}"] = PUBLISHED[column].dropna().map(form.format)
    return table


def _draw_pairs(page: Page, by_pair: pd.DataFrame) -> None:
    path, names = page.folder / "mnist-pairs.png", list(GRIDS)[::-1]
    with drawing.figure(path, 2, panel=(4.6, 3.6)) as panels:
        for panel, score in zip(panels, by_pair.columns, strict=True):
            for place, name in enumerate(names):
                scores = by_pair.loc[name, score]
                dots: dict[str, Any] = {"color": COLOURS[0], "alpha": 0.35, "label": "a pair"}
                panel.plot(scores, [place] * len(scores), "o", **dots)
                panel.plot(scores.median(), place, "k|", markersize=14, mew=2, label="median")
            published = PUBLISHED[score].reindex(names)
            marks: dict[str, Any] = {
                "color": COLOURS[1],
                "markersize": 6,
                "label": "published median",
            }
            panel.plot(published, [place + 0.3 for place in range(len(names))], "v", **marks)
            panel.set_yticks(range(len(names)), names)
            panel.set(xlabel=TITLES[score], xlim=(0, None))
        drawing.legend_below(panels, 3)
    page.picture(path, "Test errors of every pair.")
