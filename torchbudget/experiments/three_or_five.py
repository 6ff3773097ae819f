"""The part of the MNIST study that looks closely at one hard pair, 3 against 5."""

import pandas as pd
import torch

from torchbudget import AER, data
from torchbudget.experiments.study import Spec, Sweep, chosen_on_validation, log_steps
from torchbudget.report import drawing
from torchbudget.report.drawing import COLOURS
from torchbudget.report.page import Page
from torchbudget.report.summary import over_seeds
from torchbudget.sweep.results.wording import TITLES

# Wider than the grids of the pairs: the best setting changes along a curve.
TUNED: list[Spec] = [
    {"name": "ridge", "reg": [1, 10, 100]},
    {"name": "lasso", "radius": [1, 2, 4, 16]},
    {"name": "baseline", "k": 4, "radius": [1, 2, 4, 8, 16]},
    {"name": "aer", "k": 4, "radius": [2, 4, 8, 16], "lam": [4, 8, 16, 32, 128]},
    {"name": "two-phase-aelr", "k": 4, "radius": [3, 6], "eta": [3e-3, 6e-3, 1.2e-2]},
]
UNTUNED: Spec = {"name": "adaptive-moments", "k": 4}
# Whole images that cost as many reads as our streams of four pixels, and as the paper's.
OUR_IMAGES, PAPER_IMAGES = 55, 62
PUBLISHED_FROM_62 = {"ridge": 0.498, "lasso": 0.689}
_SIDE = 28
PIXELS = _SIDE**2
_DRAWN = ("adaptive-moments", "aer", "two-phase-aelr", "ridge", "lasso", "baseline", "aelr")
COLOUR = dict(zip(_DRAWN, COLOURS, strict=False))


def rows(quick: bool) -> Spec:
    pair = {"source": "mnist", "classes": [3, 5], "test_fraction": 0.1}
    return pair | ({"n_examples": 4000} if quick else {})


def specs(quick: bool) -> dict[str, Spec]:
    steps = [18, 1000] if quick else [5, 12, 25, OUR_IMAGES, *log_steps(160, 5000, 5)]
    shared = {"seeds": 4 if quick else 10, "validation": 0.1, "curve": [*steps, PAPER_IMAGES]}
    return {
        "curves": shared | {"data": rows(quick) | {"center": True}, "learners": TUNED},
        "curves-raw": shared | {"data": rows(quick), "learners": [UNTUNED]},
    }


def write(page: Page, sweeps: dict[str, Sweep]) -> None:
    curves = pd.concat(sweeps[part].tables.curves for part in ("curves", "curves-raw"))
    curves = chosen_on_validation(curves, ["learner", "seed", "step"])
    points = over_seeds(curves, ["learner", "step"], "test_mse", ["attributes_read", "test_error"])
    total = points.loc[points["learner"] == "aer", "attributes_read"].max()
    page.heading("3 against 5")
    page.table(
        _equal_reads(points, total),
        "3 vs 5 at equal reads: means over splits, with a tenth of the training rows held out to "
        "choose parameters on.",
    )
    path = page.folder / "three-or-five.png"
    with drawing.figure(path, 2, panel=(4.6, 3.7)) as panels:
        for panel, x in zip(panels, ("step", "attributes_read"), strict=True):
            for learner, line in points.groupby("learner", observed=True):
                drawing.band(panel, line[x], line, learner, color=COLOUR[learner])
            panel.set(xlabel=TITLES[x], ylabel=TITLES["test_mse"], ylim=(0, None))
            drawing.log_scale(panel, "x")
        panels[1].axvline(total, color="grey", linewidth=0.8, label="four pixels of every image")
        drawing.legend_below(panels, 4)
    page.picture(path, "Test error against examples and against pixels read, with 95% bands.")
    _draw_four_pixels(page)


def _equal_reads(points: pd.DataFrame, total: float) -> pd.DataFrame:
    same = points[points["attributes_read"] <= total].drop_duplicates("learner", keep="last")
    paper = points[points["learner"].isin(PUBLISHED_FROM_62) & (points["step"] == PAPER_IMAGES)]
    shown = pd.concat([same, paper.assign(published=paper["learner"].map(PUBLISHED_FROM_62))])
    return pd.DataFrame(
        {
            "learner": shown["learner"],
            "images": shown["step"].map("{:,}".format),
            "pixels read": shown["attributes_read"].map("{:,.0f}".format),
            "squared error": shown["mean"].map("{:.3f}".format),
            "published": shown["published"],
            "sign error": shown["test_error"].map("{:.1%}".format),
        }
    )


def _draw_four_pixels(page: Page, n_shown: int = 8, n_rows: int = 2000) -> None:
    images = data.load("mnist", classes=[3, 5])
    assert isinstance(images, data.Dataset)
    x, y = images.x[:n_rows], images.y[:n_rows]
    reads = AER(x.shape[1], k=4, radius=8, lam=16).learn(x, y, trace=True).columns[0]
    path = page.folder / "four-pixels.png"
    with drawing.figure(path, n_shown, 2, (1.1, 1.1)) as panels:
        for place, (image, read) in enumerate(zip(x[-n_shown:], reads[-n_shown:], strict=True)):
            seen = torch.full_like(image, torch.nan).index_copy(0, read, image[read])
            for panel, pixels in ((panels[place], image), (panels[n_shown + place], seen)):
                panel.imshow(pixels.view(_SIDE, _SIDE).numpy(), cmap="gray_r", vmin=0, vmax=1)
                panel.set(xticks=[], yticks=[], facecolor="#8fb8d8")
                panel.spines[:].set_visible(False)
    page.picture(path, "Eight images, and the four pixels of each that AER read. Blue is unread.")
