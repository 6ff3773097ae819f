"""What no learner can do with few attributes: three theorems of Cesa-Bianchi et al. (2011)."""

from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from torchbudget import BestSubset, data, theory
from torchbudget.data.generators.lower_bounds import MeanRows
from torchbudget.experiments.study import Spec, Sweep, log_steps
from torchbudget.report import drawing
from torchbudget.report.page import Page
from torchbudget.report.summary import over_seeds
from torchbudget.sweep import load_run

TITLE = "The limits of learning from few attributes"

WIDTH, EPSILON = 16, 0.02  # each is held here while the other varies
LEARNERS: list[Spec] = [
    {"name": "aer", "k": 4, "radius": [0.25, 0.5, 1], "lam": [0.03, 0.125, 0.5]},
    {"name": "aelr", "k": 4, "radius": [0.3, 0.6], "eta": [0.004, 0.016, 0.064]},
    {"name": "adaptive-moments", "k": 4},
    {"name": "lasso", "radius": [0.125, 0.25, 0.5]},
]
MEANS: list[Spec] = [
    {"source": "dense-mean", "n_features": 32, "n_examples": 2000},
    {"source": "sparse-mean", "n_features": 32, "n_relevant": 16, "n_examples": 2000},
]
_BOUND: dict[str, Any] = drawing.CONTROL | {"label": "lower bound"}


def specs(quick: bool) -> dict[str, Spec]:
    n_examples = 10_000 if quick else 150_000
    widths = [8, WIDTH] if quick else [8, WIDTH, 32, 64]
    epsilons = [0.05] if quick else [0.005, 0.01, 0.04]
    hidden = {"source": "hidden-attribute", "n_examples": n_examples}
    return {
        "training": {
            "seeds": 3 if quick else 10,
            "validation": 0,
            "curve": log_steps(30, n_examples, 8 if quick else 20),
            "data": [
                hidden | {"n_features": widths, "epsilon": EPSILON},
                hidden | {"n_features": WIDTH, "epsilon": epsilons},
            ],
            "learners": LEARNERS,
        },
        "prediction": {"seeds": 1, "curve": 1, "data": MEANS, "learners": [{"name": "ridge"}]},
    }


def write(page: Page, sweeps: dict[str, Sweep]) -> None:
    page.heading("Reads in training (Theorem 1)")
    page.text(
        "One hidden attribute of d agrees with the label with probability ½ + √ε. A learner has "
        "learnt once its exact excess risk, averaged over seeds, stays under ε. Each is shown at "
        "the best setting of a small grid for that d and ε, which the bound allows."
    )
    _write_reads(page, reads_needed(sweeps["training"].tables.curves))
    page.heading("Reads in prediction (Theorems 2 and 3)")
    _write_risks(page, sweeps["prediction"])


def reads_needed(curves: pd.DataFrame) -> pd.DataFrame:
    """Return the fewest reads that give excess risk under ε: a row a task, a column a learner."""
    keys = ["n_features", "epsilon", "learner", "radius", "lam", "eta"]
    # The best predictor has risk 1 − 4ε.
    curves = curves.assign(excess=(curves["risk"] - 1) / curves["epsilon"] + 4)
    points = over_seeds(curves, [*keys, "step"], "excess", ["attributes_read"])
    reads = points.groupby(keys, dropna=False, observed=True).apply(_crossing)
    return reads.groupby(keys[:3], observed=True).min().unstack()


def _crossing(points: pd.DataFrame) -> float:
    """Return the reads at which a curve last falls through 1, interpolated in logarithms."""
    excess, reads = np.log(points[["mean", "attributes_read"]].to_numpy(float).T)
    above = np.flatnonzero(excess >= 0)
    if not len(above):
        return np.exp(reads[0])
    if above[-1] == len(reads) - 1:
        return np.nan
    around = [above[-1] + 1, above[-1]]
    return np.exp(np.interp(0, excess[around], reads[around]))


def _write_reads(page: Page, reads: pd.DataFrame) -> None:
    learners = list(reads.columns)
    table = reads.assign(bound=[theory.least_reads(*task) for task in reads.index]).reset_index()
    shown = table[["n_features", "epsilon", "bound"]].set_axis(["d", "ε", "lower bound"], axis=1)
    shown[learners] = table[learners].map(lambda n: f"{float(f'{n:.2g}'):,.0f}", "ignore")
    page.table(shown, "Reads needed for excess risk under ε. A dash: the stream was too short.")
    path = page.folder / "limits-training.png"
    views = (
        (table[table["epsilon"] == EPSILON], "n_features", "d", f"ε = {EPSILON}"),
        (table[table["n_features"] == WIDTH], "epsilon", "ε", f"d = {WIDTH}"),
    )
    with drawing.figure(path, 2, panel=(4.2, 3.4)) as panels:
        for panel, (rows, x, name, title) in zip(panels, views, strict=True):
            for learner in learners:
                panel.plot(rows[x], rows[learner], "o-", label=learner)
            panel.plot(rows[x], rows["bound"], **_BOUND)
            panel.set(xlabel=name, ylabel="reads needed", title=title)
            drawing.log_scale(panel, "xy")
            panel.set_xticks(rows[x], map("{:g}".format, rows[x]))
        drawing.legend_below(panels, 5)
    page.picture(path, "Reads needed against d and against ε, beside the bound ½⌊d/(96ε)⌋.")


def _write_risks(page: Page, sweep: Sweep) -> None:
    path, table = page.folder / "limits-prediction.png", {}
    with drawing.figure(path, 2, panel=(4.2, 3.2)) as panels:
        for panel, keys, theorem in zip(panels, MEANS, (2, 3), strict=True):
            ridge = load_run(sweep.directory, source=keys["source"])
            risks = subset_risks(ridge, keys)
            panel.plot(risks.index, risks["risk"], "o", label="Ridge, then its best subset of k")
            panel.plot(risks.index, risks["bound"], **_BOUND)
            about = f"{keys.get('n_relevant', 'all')} of {keys['n_features']} attributes matter"
            panel.set(xlabel="k", ylabel="risk", title=f"Theorem {theorem}: {about}")
            table[f"risk, {keys['source']}"] = risks["risk"]
            table[f"bound of Theorem {theorem}"] = risks["bound"]
        drawing.legend_below(panels, 2)
    shown = pd.DataFrame(table).loc[[1, 2, 4, 8, 16, 32]].map("{:.4f}".format)
    page.table(shown.reset_index(), "Exact risk of a predictor that reads k attributes.")
    page.picture(path, "Risk against reads in prediction. With every attribute it is 0.")


def subset_risks(model: nn.Module, keys: Spec) -> pd.DataFrame:
    """Return the exact risk of the model cut down to each k, and the least possible."""
    rows = data.load(**keys)
    assert isinstance(rows, MeanRows)
    ks = np.arange(1, rows.n_features + 1)
    subsets = BestSubset(model, rows.rows([0], 0, rows.n_examples)[0][0], ks.tolist())
    risk = rows.risk([0] * len(ks), subsets.weight, subsets.bias).numpy()
    # 1 − k/d in Theorem 2, and (1 − 1/c)/(ck) in Theorem 3, where ck attributes matter.
    bound = np.maximum(rows.n_relevant - ks, 0) * rows.coefficient**2
    return pd.DataFrame({"risk": risk, "bound": bound}, pd.Index(ks, name="k"))
