"""Small tables, and a labeller who knows their classes."""

import numpy as np
import pandas as pd

from tests.pool.pools import blobs

NAMES = np.array(["invoice", "complaint", "spam"])
WORDS = [
    "pay the bill due invoice",
    "angry broken refund late complaint",
    "win free prize now spam",
]
PREDICT = ["--predictions", "all.csv"]


def numbers(n, **options):
    x, y = blobs(n, **options)
    return pd.DataFrame(x.numpy().round(3) * [1, 1000, 1, 1, 1], columns=list("abcde")), y.numpy()


def texts(n):
    generator, y = np.random.default_rng(0), np.arange(n) % 3
    bodies = [" ".join(generator.choice(WORDS[k].split(), 5)) for k in y]
    return [f"{body} café {row}" for row, body in enumerate(bodies)], y


def read(path):
    return pd.read_csv(path, keep_default_na=False, dtype={"label": str, "prediction": str})


def fill(path, truth, changes=None):
    sheet = read(path)
    sheet["label"] = truth[sheet["row"]].astype(object)
    for line, label in (changes or {}).items():
        sheet.loc[line, "label"] = label
    sheet.to_csv(path, index=False)
    return sheet
