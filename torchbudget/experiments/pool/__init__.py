"""A pool labelled a batch at a time, beside its controls and other libraries."""

from importlib.util import find_spec

import pandas as pd

from torchbudget.experiments import moving_targets
from torchbudget.experiments.pool import curves, quality
from torchbudget.experiments.pool.tasks import Task, at_hand
from torchbudget.report import drawing
from torchbudget.report.page import Page
from torchbudget.report.summary import over_seeds

TITLE = "Labelling a pool"


def measure(page: Page, quick: bool, device: str) -> None:
    page.text(
        "Every method starts with no labels and nothing is tuned. PoolSampler gets the rows "
        "unscaled; scikit-learn's linear model gets pixels in [0, 1], TF-IDF or standardised "
        "columns, and on Reuters balanced class weights. It picks at random until it has seen two "
        "classes. On Reuters each run has one topic of 1 to 3%."
    )
    if not find_spec("skactiveml"):
        page.warning("scikit-activeml is left out. Install torchbudget[benchmark] to draw it.")
    found = at_hand(quick, page.warning)
    lines = {task.name: _add_curves(page, task, device) for task in found}
    _draw(page, found, lines)
    quality.add_tables(page, [task for task in found if task.n_classes], quick, device)
    moving_targets.add_table(page, 2 if quick else 30, device)


def _add_curves(page: Page, task: Task, device: str) -> pd.DataFrame:
    found = pd.concat(curves.every_method(page, task, device))
    means = over_seeds(found, ["method", "labels"], "score")
    table = means.pivot(index="method", columns="labels", values="mean").round(3)
    last = found[found["labels"] == task.budgets[-1]].groupby("method")["score"]
    table["worst run at the end"] = (last.min() if task.n_classes else last.max()).round(3)
    table["runs"] = found.groupby("method")["seed"].nunique()
    caption = f"{task.name}, a pool of {task.y.shape[1]:,} and batches of {task.batch}"
    page.table(table.reset_index(), f"{caption}: mean {task.measure} by labels.")
    return means


def _draw(page: Page, found: list[Task], lines: dict[str, pd.DataFrame]) -> None:
    path, colours = page.folder / "pool.png", dict[str, str]()
    columns = min(len(found), 3)
    with drawing.figure(path, columns, -(-len(found) // columns), panel=(3.6, 3.3)) as panels:
        for panel, task in zip(panels, found, strict=False):
            for method, line in lines[task.name].groupby("method", sort=False):
                colour = colours.setdefault(str(method), drawing.COLOURS[len(colours)])
                style = {"marker": "o", "color": colour, "shade": 0.16 * (line["seeds"].min() > 3)}
                drawing.band(panel, line["labels"], line, str(method), **style)
            panel.set(title=task.name, xlabel="labels", ylabel=task.measure)
            drawing.log_scale(panel, "x")
        for panel in panels[len(found) :]:
            panel.set_axis_off()
        drawing.legend_below(panels, columns)
    page.picture(path, "Scores against labels. Bands are 95% intervals over four or more runs.")
