"""Every pool strategy on pretrained embeddings of CIFAR-10 and Banking77, with two models."""

import tomllib

import pandas as pd

from torchbudget.experiments.study import Spec, Sweep
from torchbudget.report.curves import add_curves
from torchbudget.report.league import add_leagues
from torchbudget.report.page import Page
from torchbudget.sweep.results.comparing import comparisons
from torchbudget.sweep.results.reading import open_runs
from torchbudget.sweep.results.verdict import verdict
from torchbudget.sweep.spec.parsing import EXAMPLES

TITLE = "Active learning from embeddings"

_NAMES = {"cifar10": "CIFAR-10", "banking77": "Banking77", "digits": "Digits, from their pixels"}
_STRETCHES = ["10–70", "80–140", "150–210"]  # labels
# With dal-toolbox, on the original images and a linear head.
_PUBLISHED = {
    "random": (71.3, 89.3, 91.9),
    "badge": (74.8, 91.9, 93.8),
    "typiclust": (77.7, 91.3, 93.0),
    "bait": (79.6, 93.0, 94.2),
}


def specs(quick: bool) -> dict[str, Spec]:
    found = {
        name: tomllib.loads((EXAMPLES / f"active-learning-{name}.toml").read_text("utf-8"))
        for name in ("cifar10", "banking77")
    }
    if not quick:
        return found
    learner = found["cifar10"]["learners"][0] | {"model": "logistic", "max_labels": 30}
    data = {"source": "digits", "n_examples": 200, "shuffle": False}
    return {"digits": found["cifar10"] | {"seeds": 3, "data": data, "learners": [learner]}}


def write(page: Page, sweeps: dict[str, Sweep]) -> None:
    page.text(
        "Every run starts with no labels. To add a strategy of your own, copy a spec from the end "
        "of this page, name your class in its list, and give it to `torchbudget sweep`."
    )
    for name, (directory, tables) in sweeps.items():
        page.heading(_NAMES[name])
        for comparison in comparisons(open_runs(directory)):
            page.verdict(verdict([comparison]).lines)
            add_curves(page, comparison.ranked, None, name, "pdf")
            add_leagues(page, comparison, name, "pdf")
        if name == "cifar10":
            page.table(
                beside_published(tables.curves),
                "Mean test accuracy (%) of the logistic probe over three stretches of labels, with "
                "in brackets that published with dal-toolbox. Copies of the images score lower.",
            )


def beside_published(curves: pd.DataFrame) -> pd.DataFrame:
    curves = curves[curves["model"] == "logistic"]
    stretch = pd.cut(curves["labels_queried"], [0, 70, 140, 210], labels=_STRETCHES)
    errors = curves.groupby(["strategy", stretch], observed=True)["test_error"].mean().unstack()
    table = (100 * (1 - errors)).map("{:.1f}".format)
    for strategy, figures in _PUBLISHED.items():
        table.loc[strategy] += [f" ({figure})" for figure in figures]
    return table.rename(columns=str).reset_index()
