"""Regret and labels under low noise, beside the bounds of Cavallanti et al. (2008)."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from torchbudget import theory
from torchbudget.experiments.study import Spec, Sweep, log_steps
from torchbudget.report import drawing
from torchbudget.report.drawing import COLOURS, CONTROL
from torchbudget.report.page import Page
from torchbudget.report.summary import over_seeds
from torchbudget.sweep.results.controls import RANDOM_LABELS

TITLE = "Selective sampling under low noise"

CROSSING = math.sqrt(3) - 1  # above this α, SSNL's bound against labels is better than RLS's
THRESHOLD = 4  # of the curves and the exponents
STYLES = {
    "rls": {"color": COLOURS[0]},
    "ssnl": {"color": COLOURS[1]},
    "ss": {"color": COLOURS[2]},
    RANDOM_LABELS: CONTROL,
}
_RESAMPLES = 2000


def specs(quick: bool) -> dict[str, Spec]:
    n_steps = 10_000 if quick else 100_000
    alphas = [0.25, CROSSING, 2] if quick else [0.25, 0.5, CROSSING, 1, 2, 4]
    thresholds = [1, THRESHOLD] if quick else [0.5, 1, 2, THRESHOLD, 8, 16]
    rates = [0.05, 0.25, 0.9] if quick else [0.002, 0.01, 0.05, 0.25, 0.75]
    spec = {
        "validation": 0,
        "seeds": 8 if quick else 50,
        "curve": log_steps(n_steps // 1000, n_steps, 13),
        "data": {"source": "tsybakov", "alpha": alphas, "n_features": 8, "n_examples": n_steps},
        "learners": [
            {"name": "rls"},
            {"name": "ssnl", "threshold": thresholds},
            {"name": "ss", "threshold": thresholds},
            {"name": RANDOM_LABELS, "rate": rates},
        ],
    }
    return {"sweep": spec}


def write(page: Page, sweeps: dict[str, Sweep]) -> None:
    curves = sweeps["sweep"].tables.curves
    curves = curves.assign(regret=curves["regret"] / curves["step"])
    chosen = curves[curves["threshold"].isna() | (curves["threshold"] == THRESHOLD)]
    fits = exponents(chosen[chosen["learner"] != RANDOM_LABELS])
    last = curves["step"].max()
    page.text(
        "Regret is the mean over all steps so far. The bounds are upper bounds, up to logarithms, "
        "and SS has none. The bounds against labels cross at α = √3 − 1 ≈ 0.732."
    )
    for quantity, fit in fits.groupby("quantity", sort=False):
        page.table(
            _table(fit),
            f"Exponent of {quantity}, from step {last // 10:,} to {last:,} at threshold "
            f"{THRESHOLD}, with 95% bootstrap intervals over seeds.",
        )
    _draw_exponents(page, fits)
    _draw_curves(page, chosen)
    _draw_ends(page, curves[curves["step"] == last])


def exponents(curves: pd.DataFrame) -> pd.DataFrame:
    """Fit powers of the steps to mean regret and mean labels, over the last tenfold of steps."""
    curves = curves[curves["step"] >= curves["step"].max() // 10]
    fits = []
    for (alpha, learner), points in curves.groupby(["alpha", "learner"], observed=True):
        regret, labels = (_slopes(points, name) for name in ("regret", "labels_queried"))
        bounds = theory.low_noise_exponents(alpha)
        regret_bound = bounds.get(f"{learner}_regret", math.nan)
        labels_bound = 1 if learner == "rls" else bounds.get(f"{learner}_labels", math.nan)
        for quantity, slopes, bound in (
            ("labels against steps", labels, labels_bound),
            ("regret against steps", regret, regret_bound),
            ("regret against labels", regret / labels, regret_bound / labels_bound),
        ):
            low, high = np.nanquantile(slopes[1:], [0.025, 0.975])
            fits.append((quantity, alpha, learner, slopes[0], low, high, bound))
    return pd.DataFrame(
        fits, columns=["quantity", "alpha", "learner", "mean", "low", "high", "theory"]
    )


def _slopes(points: pd.DataFrame, column: str) -> np.ndarray:
    """Return the log-log slope of the mean over the seeds, then over each resample of them."""
    table = points.pivot(index="seed", columns="step", values=column)
    n_seeds = len(table)
    # The same resamples for every column, so that ratios of slopes have intervals too.
    resamples = np.random.default_rng(0).integers(n_seeds, size=(_RESAMPLES, n_seeds))
    means = table.to_numpy(float)[np.vstack([np.arange(n_seeds), resamples])].mean(1)
    log_step = np.log(table.columns.to_numpy(float))
    log_step -= log_step.mean()
    return np.log(np.where(means > 0, means, np.nan)) @ log_step / (log_step @ log_step)


def _alpha_name(alpha: float) -> str:
    return "√3 − 1" if math.isclose(alpha, CROSSING) else f"{alpha:g}"


def _table(fits: pd.DataFrame) -> pd.DataFrame:
    rows: dict[float, dict[str, str]] = {}
    for fit in fits.itertuples():
        row = rows.setdefault(fit.alpha, {"α": _alpha_name(fit.alpha)})
        if fit.theory != 1:  # RLS takes every label: there is nothing to fit
            row[fit.learner] = f"{fit.mean:.2f} ({fit.low:.2f}, {fit.high:.2f})"
            if not math.isnan(fit.theory):
                row[f"{fit.learner}, theory"] = f"{fit.theory:.2f}"
    return pd.DataFrame(rows.values())


def _draw_exponents(page: Page, fits: pd.DataFrame) -> None:
    path = page.folder / "low-noise-exponents.png"
    with drawing.figure(path, 3, panel=(3.5, 3.2)) as panels:
        for panel, (quantity, fit) in zip(
            panels, fits.groupby("quantity", sort=False), strict=True
        ):
            for learner, line in fit.groupby("learner"):
                style = STYLES[learner]
                drawing.band(panel, line["alpha"], line, learner, marker="o", **style)
                if line["theory"].notna().all():
                    panel.plot(
                        line["alpha"], line["theory"], ":", label=f"{learner}, theory", **style
                    )
            panel.axvline(CROSSING, color="grey", linewidth=0.8, label="α = √3 − 1")
            panel.set(xlabel="α", title=f"exponent of {quantity}")
            drawing.log_scale(panel, "x")
        drawing.legend_below(panels, 6)
    page.picture(path, "Fitted exponents with 95% intervals, and the theory's.")


def _draw_curves(page: Page, curves: pd.DataFrame) -> None:
    path, n_alphas = page.folder / "low-noise-curves.png", curves["alpha"].nunique()
    with drawing.figure(path, n_alphas, 2, (max(12 / n_alphas, 2.2), 2.8)) as panels:
        for column, (alpha, points) in enumerate(curves.groupby("alpha")):
            counts = points.groupby("rate")["labels_queried"].max()
            wanted = points.loc[points["learner"] == "ssnl", "labels_queried"].max()
            rate = counts[counts >= min(wanted, counts.max())].idxmin()
            points = points[points["rate"].isna() | (points["rate"] == rate)]
            _draw_regret(panels[column], points, "step", "step")
            _draw_regret(panels[n_alphas + column], points, "step", "labels_queried")
            panels[column].set_title(f"α = {_alpha_name(alpha)}")
        for panel in panels[::n_alphas]:
            panel.set_ylabel("regret a step")
        drawing.legend_below(panels, 4)
    page.picture(
        path,
        f"Regret against steps and against labels at threshold {THRESHOLD}, with 95% bands over "
        "seeds. RandomSampler has the least rate of its grid that reaches SSNL's count.",
    )


def _draw_ends(page: Page, ends: pd.DataFrame) -> None:
    path, n_alphas = page.folder / "low-noise-thresholds.png", ends["alpha"].nunique()
    ends = ends.assign(budget=ends["threshold"].fillna(ends["rate"]))
    with drawing.figure(path, n_alphas, 1, (max(12 / n_alphas, 2.2), 3.0)) as panels:
        for panel, (alpha, points) in zip(panels, ends.groupby("alpha"), strict=True):
            _draw_regret(panel, points, "budget", "labels_queried", marker="o")
            panel.set_title(f"α = {_alpha_name(alpha)}")
        panels[0].set_ylabel("regret a step")
        drawing.legend_below(panels, 4)
    page.picture(path, "Regret and labels at the end, with a point for each threshold or rate.")


def _draw_regret(panel: Axes, points: pd.DataFrame, along: str, x: str, **style: str) -> None:
    for learner, own in points.groupby("learner", observed=True):
        means = over_seeds(own, [along], "regret", [x])
        drawing.band(panel, means[x], means, learner, **STYLES[learner], **style)
    panel.set_xlabel("steps" if x == "step" else "labels")
    drawing.log_scale(panel, "xy")
