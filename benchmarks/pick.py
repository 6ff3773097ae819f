"""What a round of `torchbudget pick` costs, beside its floor: ``python -m benchmarks.pick``."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import measure

Line = tuple[str, str]

_NEWS = "texts/ag_news_test.csv.gz"
_N_LABELS = 200


def lines(quick: bool) -> Iterator[Line]:
    what, texts, truth = _texts(quick)
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"TORCHBUDGET_CACHE": f"{folder}/cache", "OMP_NUM_THREADS": "1"}

        def python(*words: str) -> None:
            command = [sys.executable, *words]
            subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)

        pick = partial(python, "-m", "torchbudget", "pick", "texts.csv", "--target", "topic")
        texts.to_csv(f"{folder}/texts.csv", index=False)
        first = measure.seconds(partial(pick, "-n", str(_N_LABELS), "--out", "first.csv"))
        sheet = pd.read_csv(f"{folder}/first.csv")
        sheet.assign(topic=truth[sheet["row"]]).to_csv(f"{folder}/first.csv", index=False)
        tries = 1 if quick else 3
        again = partial(pick, "--labels", "first.csv", "--out", "second.csv")
        later = measure.least_seconds(again, tries=tries)
        floor = measure.least_seconds(partial(python, "-c", "import torch, pandas"), tries=tries)
    yield f"`pick` on {len(texts):,} {what}: the first round", f"{first:.1f} s"
    yield (
        f"A later round, with {_N_LABELS} labels",
        f"{later:.1f} s ({later / floor:.1f}× importing torch and pandas, {floor:.1f} s)",
    )


def _texts(quick: bool) -> tuple[str, pd.DataFrame, np.ndarray]:
    """Return AG News where it is at hand, and else as many texts of made-up words."""
    news = Path(os.environ.get("TORCHBUDGET_DATA", "."), _NEWS)
    if news.is_file() and not quick:
        table = pd.read_csv(news, names=["topic", "title", "description"])
        return "AG News items", table.drop(columns="topic"), table["topic"].to_numpy()
    generator, n_texts = np.random.default_rng(0), 300 if quick else 7600
    topics = generator.integers(4, size=n_texts)
    words = generator.zipf(1.2, (n_texts, 38)) % 20_000
    words[:, :8] += 20_000 * (1 + topics[:, None])
    return "made-up texts", pd.DataFrame({"text": [" ".join(map(str, w)) for w in words]}), topics


if __name__ == "__main__":
    for line in lines(quick=False):
        print(*line, sep=": ", flush=True)
