"""Topics of news stories, learnt from a small share of their labels (Cavallanti et al., 2008)."""

import numpy as np
import pandas as pd

from torchbudget import data
from torchbudget.data.disk import data_root
from torchbudget.experiments.study import Spec, Sweep
from torchbudget.report import drawing
from torchbudget.report.drawing import COLOURS, CONTROL
from torchbudget.report.page import Page
from torchbudget.report.summary import over_seeds
from torchbudget.sweep.results.controls import RANDOM_LABELS
from torchbudget.sweep.results.wording import describe

TITLE = "Newswire topics from few labels"

CORPORA = {"rcv1": "the first stories of RCV1", "reuters21578": "Reuters-21578"}
SHARES = (0.02, 0.03, 0.05, 0.1)
# The stream's order is fixed, so only the samplers that toss coins need several seeds.
DETERMINISTIC: list[Spec] = [
    {"name": "ss", "threshold": [0.003, 0.03, 0.3, 1, 5]},
    {"name": "ssmd", "threshold": [0.0001, 0.0003, 0.001, 0.003, 0.01]},
    {"name": "ssnl", "threshold": [0.003, 0.03, 0.3, 3]},
    {"name": "dgs", "threshold": [0.0001, 0.0003, 0.001, 0.003, 0.03]},
    {"name": "bbq", "rate": [0.01, 0.03, 0.1]},  # on text, 0.01 more of κ is 20 times the labels
    {"name": "dkm-perceptron", "threshold": [0.001, 0.003, 0.01, 0.02], "patience": 100},
    {"name": "sop"},
    {"name": "perceptron"},
]
RANDOMISED: list[Spec] = [
    {"name": "sole", "beta": [0.0003, 0.001, 0.003, 0.01]},
    {"name": "paa", "beta": [0.005, 0.01, 0.03, 0.06, 0.12]},
    {"name": RANDOM_LABELS, "rate": [0.005, 0.02, 0.05, 0.12]},
]
BY_TOPIC: Spec = {"name": "ssmd", "threshold": 0.003}
_KEYS = ["threshold", "beta", "rate"]


def corpus() -> str:
    """Prefer RCV1 if it is on disk, then Reuters-21578. With neither, RCV1 is downloaded."""
    root = data_root(None)
    has_reuters = any(root.glob("reuters21578.tar.gz")) or any(root.glob("reuters/*.tar.gz"))
    return "reuters21578" if has_reuters and not any(root.glob("RCV1/*.pkl")) else "rcv1"


def specs(quick: bool) -> dict[str, Spec]:
    source = corpus()
    stream = {"source": source, **({"n_examples": 1500} if quick else {})}
    parts = {
        "samplers": (1, 2 if quick else 10, DETERMINISTIC),
        "randomised": (5, 2 if quick else 10, RANDOMISED),
        "topics": (1, 8 if quick else 50, [BY_TOPIC]),
    }
    return {
        f"{source}-{part}": {
            "seeds": seeds,
            "validation": 0,
            "curve": 1,
            "data": {**stream, "topics": topics},
            "learners": learners,
        }
        for part, (seeds, topics, learners) in parts.items()
    }


def write(page: Page, sweeps: dict[str, Sweep]) -> None:
    *compared, by_topic = (sweep.tables.results for sweep in sweeps.values())
    runs = pd.concat(compared)
    runs = runs.assign(share=runs["labels_queried"] / runs["examples_seen"])
    about = (
        f"{CORPORA[runs['source'].iloc[0]]} ({runs['examples_seen'].max():,} stories, "
        f"{runs['topics'].nunique()} most frequent topics)"
    )
    page.text(
        f"The data is {about}. The paper used the first 40,000 stories of RCV1, which this study "
        "takes once sklearn.datasets.fetch_rcv1 has put them under TORCHBUDGET_DATA. The paper's "
        "results are plots, in which SSMD does best. F1 is that of the predictions made before "
        "each label, averaged over topics."
    )
    points = over_seeds(runs, ["learner", *_KEYS], "online_f1", ["share"]).sort_values("share")
    page.table(_at_shares(points), f"Mean F1 on {about}, interpolated at equal shares of labels.")
    _draw_shares(page, points)
    stalled = runs.assign(stalled=runs["status"] == "stalled")
    stalled = stalled.groupby(["learner", *_KEYS], dropna=False, observed=True)["stalled"].sum()
    points = points.merge(stalled.reset_index()).sort_values(["learner", "share"])
    every = {
        "sampler": points["learner"],
        "setting": [describe(row, _KEYS) for _, row in points.iterrows()],
        "labels": points["share"].map("{:.1%}".format),
        "mean F1": points["mean"].map("{:.3f}".format),
        "stalled runs": points["stalled"],
    }
    page.table(pd.DataFrame(every), "Every setting.")
    _draw_topics(page, by_topic)


def _at_shares(points: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for learner, line in points.groupby("learner", observed=True):
        known = np.log(line["share"].to_numpy(float)), line["mean"].to_numpy(float)
        f1 = np.interp(np.log([*SHARES, 1]), *known, left=np.nan, right=np.nan)
        rows.append([learner, *("–" if np.isnan(value) else f"{value:.3f}" for value in f1)])
    return pd.DataFrame(rows, columns=["sampler", *(f"{share:.0%}" for share in (*SHARES, 1))])


def _draw_shares(page: Page, points: pd.DataFrame) -> None:
    path = page.folder / "newswire-f1.png"
    with drawing.figure(path, panel=(7.5, 5.0)) as (panel,):
        colours = iter(COLOURS)
        for learner, line in points.groupby("learner", observed=True):
            style = CONTROL if learner == RANDOM_LABELS else {"color": next(colours)}
            if line["share"].min() == 1:
                label = f"{learner}, every label"
                panel.axhline(line["mean"].iloc[0], linestyle=":", label=label, **style)
            else:
                drawing.band(panel, 100 * line["share"], line, learner, marker="o", **style)
        panel.set(xlabel="labels asked for (% of stories)", ylabel="mean online F1")
        panel.set(xlim=(0, max(12, 150 * points["share"].median())), ylim=(0, 1))
        drawing.legend_below([panel], 4)
    page.picture(path, "Mean F1 against the share of labels. Bands are 95% intervals over seeds.")


def _draw_topics(page: Page, runs: pd.DataFrame) -> None:
    facts = pd.DataFrame([_about_topic(run) for _, run in runs.iterrows()], runs.index)
    runs = runs.join(facts).sort_values("positives", ascending=False)
    names, place = runs["topics"].tolist(), np.arange(len(runs))
    stored, norm = runs["examples_stored"].to_numpy(float), runs["svm_norm"].to_numpy(float)
    share = runs["labels_queried"] / runs["examples_seen"]
    path = page.folder / "newswire-topics.png"
    with drawing.figure(path, 1, 2, (9, 3.3)) as panels:
        hardness, scores = panels
        hardness.plot(place, stored / stored.max(), "o-", label="stories stored")
        hardness.plot(place, norm / norm.max(), "s-", label="norm of an SVM's weights")
        hardness.set_ylabel("share of the largest")
        scores.plot(place, runs["online_f1"], "o-", label="online F1")
        scores.plot(place, runs["positives"], "s-", label="share of positives")
        scores.plot(place, share, "^-", label="share of labels")
        for panel in panels:
            panel.set_xticks(place, names, rotation=90, fontsize=7)
            panel.set_ylim(bottom=0)
            panel.legend(loc="upper right", ncols=3)
    page.picture(path, f"SSMD at threshold {BY_TOPIC['threshold']}, most frequent topic first.")
    summary = {
        "topics": len(runs),
        "rarest": f"{runs['positives'].min():.2%}",
        "mean F1": f"{runs['online_f1'].mean():.3f}",
        "labels": f"{share.mean():.1%}",
        "stalled": (runs["status"] == "stalled").sum(),
        "correlation of stored with SVM norm": f"{np.corrcoef(stored, norm)[0, 1]:.2f}",
    }
    page.table(pd.DataFrame([summary]), "SSMD over frequent and rare topics.")


def _about_topic(run: pd.Series) -> dict[str, float]:
    """Return the share of positives, and how hard the topic is for an SVM that has every label."""
    from scipy.sparse import csr_matrix
    from sklearn.svm import LinearSVC

    rows = data.load(run["source"], topics=run["topics"], n_examples=int(run["examples_seen"]))
    assert isinstance(rows, data.Dataset)
    parts = (rows.x.values(), rows.x.col_indices().int(), rows.x.crow_indices().int())
    x, y = csr_matrix(tuple(part.numpy() for part in parts), rows.x.shape), rows.y.numpy()
    svm = LinearSVC(fit_intercept=False, random_state=0).fit(x, y)
    return {"positives": (y > 0).mean(), "svm_norm": float(np.linalg.norm(svm.coef_))}
