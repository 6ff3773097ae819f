"""A clean table, which the tests write again as people keep theirs."""

import datetime

import pandas as pd

N = 40
SIZE = [50 + (7 * i) % 23 for i in range(N)]
DOSE = [(3 * i) % 11 + 0.5 for i in range(N)]
SICK = ["yes" if i % 3 else "no" for i in range(N)]
CLEAN = pd.DataFrame({"size": SIZE, "dose": DOSE, "sick": SICK})
X, Y = CLEAN[["size", "dose"]].to_numpy().tolist(), [1 if i % 3 else -1 for i in range(N)]
WHEN = [
    datetime.datetime(2021, 3, 9, 14, 5) + datetime.timedelta(9 * i, 1860 * i) for i in range(N)
]


def csv(**columns):
    return CLEAN.assign(**columns).to_csv(index=False)
