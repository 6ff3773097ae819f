"""How a fixed total of reads is best spent: on two pixels of many images, or on all of a few."""

import pandas as pd

from torchbudget.experiments.study import Spec, Sweep, chosen_on_validation
from torchbudget.experiments.three_or_five import COLOUR, PIXELS, rows
from torchbudget.report import drawing
from torchbudget.report.page import Page
from torchbudget.report.summary import over_seeds
from torchbudget.sweep.results.wording import TITLES

# Wide, since the best step and radius move with k.
TUNED: list[Spec] = [
    {"name": "aer", "radius": [1, 2, 4, 8, 16], "lam": [1, 4, 16, 64]},
    {"name": "aelr", "radius": [2, 4, 8], "eta": [1e-3, 4e-3, 0.016, 0.064, 0.25, 1]},
]


def specs(quick: bool) -> dict[str, Spec]:
    # The larger total is the most that the stream can take at two reads an image.
    total = {"max_attributes": [5000] if quick else [5000, 20_000]}
    spread = total | {"k": [2, 16, PIXELS] if quick else [2, 4, 8, 16, 48, 196, PIXELS]}
    tuned = [learner | spread for learner in TUNED]
    tuned.append({"name": "ridge", "reg": [1, 10, 100, 1000], **total})
    shared = {"seeds": 3 if quick else 20, "validation": 0.1, "curve": 1}
    return {
        "fixed-total": shared | {"data": rows(quick) | {"center": True}, "learners": tuned},
        "fixed-total-raw": shared
        | {"data": rows(quick), "learners": [{"name": "adaptive-moments", **spread}]},
    }


def write(page: Page, sweeps: dict[str, Sweep]) -> None:
    runs = pd.concat(sweeps[part].tables.results for part in ("fixed-total", "fixed-total-raw"))
    keys = ["max_attributes", "learner", "k"]
    runs = chosen_on_validation(runs.fillna({"k": PIXELS}), [*keys, "seed"])
    points = over_seeds(runs, keys, "test_mse", ["examples_seen"])
    page.heading("A fixed total of reads")
    table = points.pivot(index=["max_attributes", "k"], columns="learner", values="mean")
    table = table.map("{:.3f}".format, "ignore")
    table.insert(0, "images", points.groupby(["max_attributes", "k"])["examples_seen"].max())
    page.table(
        table.rename_axis(["reads in all", "k"]).reset_index(),
        "Test squared error on 3 vs 5 when max_attributes caps the reads: means over splits, with "
        "parameters chosen for each k on a tenth of the training rows.",
    )
    path, totals = page.folder / "fixed-total.png", points.groupby("max_attributes")
    with drawing.figure(path, totals.ngroups, panel=(4.6, 3.4)) as panels:
        for panel, (total, own) in zip(panels, totals, strict=True):
            for learner, line in own.groupby("learner", observed=True):
                drawing.band(panel, line["k"], line, learner, marker="o", color=COLOUR[learner])
            panel.set(xlabel="k, the pixels read of each image", ylabel=TITLES["test_mse"])
            panel.set(title=f"{total:,.0f} reads in all", ylim=(0, None))
            drawing.log_scale(panel, "x")
        drawing.legend_below(panels, 4)
    page.picture(path, "Test error against k at a fixed total of reads, with 95% bands.")
