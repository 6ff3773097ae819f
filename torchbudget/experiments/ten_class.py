"""All ten MNIST digits from a stated number of labels, chosen by SS or at random."""

import pandas as pd

from torchbudget.experiments.study import Spec, Sweep
from torchbudget.report import drawing
from torchbudget.report.drawing import COLOURS, CONTROL
from torchbudget.report.page import Page
from torchbudget.report.summary import CONTROL_NAME, over_seeds

TITLE = "Ten-class MNIST from few labels"


def specs(quick: bool) -> dict[str, Spec]:
    n_examples, budgets = (3000, [100, 200]) if quick else (60_000, [100, 300, 1000])
    both = {"kernel": ["linear", "rbf"]}
    learners = [
        *({"name": "ss", "rate": n / n_examples, "max_labels": n, **both} for n in budgets),
        # The rows are shuffled, so the first n are a random sample of exactly that size.
        {"name": CONTROL_NAME, "rate": 1, "max_labels": budgets, **both},
    ]
    rows = {"source": "mnist", "normalize": True, **({"n_examples": n_examples} if quick else {})}
    return {"sweep": {"seeds": 3 if quick else 5, "curve": 1, "data": rows, "learners": learners}}


def write(page: Page, sweeps: dict[str, Sweep]) -> None:
    runs = sweeps["sweep"].tables.results
    runs = runs.assign(accuracy=100 * (1 - runs["test_error"]))
    means = over_seeds(runs, ["kernel", "learner", "max_labels"], "accuracy", ["labels_queried"])
    page.text(
        "One weight vector a class shares one matrix, and a query buys the whole label. Rows have "
        "unit length, and nothing is tuned: reg and the RBF kernel's gamma are 1. There are no "
        "published figures to compare with."
    )
    table, path = {}, page.folder / "ten-class.png"
    with drawing.figure(path, 2, panel=(4.0, 3.2)) as panels:
        panels[1].sharey(panels[0])
        for panel, (kernel, both) in zip(panels, means.groupby("kernel"), strict=True):
            for learner, line in both.groupby("learner", observed=True):
                style = CONTROL if learner == CONTROL_NAME else {"color": COLOURS[0]}
                drawing.band(panel, line["labels_queried"], line, learner, marker="o", **style)
                table[f"{kernel}, {learner}"] = [
                    f"{point.mean:.1f} ± {point.high - point.mean:.1f}"
                    for point in line.itertuples()
                ]
            panel.set(title=f"{kernel} kernel", xlabel="labels", ylabel="test accuracy (%)")
            drawing.log_scale(panel, "x")
        drawing.legend_below(panels, 2)
    spent = (runs["labels_queried"] / runs["max_labels"]).groupby(runs["max_labels"]).min()
    page.table(
        pd.DataFrame({"labels": spent.index, **table, "least spent": map("{:.0%}".format, spent)}),
        "Test accuracy (%): means over shuffles, with 95% intervals.",
    )
    page.picture(path, "Test accuracy against labels. Bands are 95% intervals over shuffles.")
