"""Scores at places on settings' curves, seed by seed, and the noise of their means."""

from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.sparse import coo_array

from torchbudget.sweep.measures import N_BLOCKS
from torchbudget.sweep.results.curves import END, Ranked, Stops
from torchbudget.sweep.results.noise import Noise, Rows, noise_of

_SCORES_AT_A_TIME = 2**16  # samples × seeds
_MOST_TEST_ROWS = 10**6
_SHARES_TRIED = 50
_STOPS = {"sample": int, "setting": int, "step": float, "weight": float}
# As ``Ranked.points`` has them, from the score on.
_SCORE, _SPENT, _ROWS, _OVERLAP, _NUMBERED, _BLOCKS = range(6)


class Side(NamedTuple):
    """Numbered samples, each a weighted sum of points of a setting's curve."""

    ranked: Ranked
    n_samples: int
    stops: pd.DataFrame  # sample, setting, step (or END) and weight; a sample's weights add to 1

    @classmethod
    def of(cls, ranked: Ranked, settings: np.ndarray, stops: Iterable[Stops]) -> Self:
        """Return a sample for each setting, with these stops. One with none has no score."""
        rows = [(n, settings[n], *stop) for n, own in enumerate(stops) for stop in own]
        return cls(ranked, len(settings), pd.DataFrame(rows, columns=[*_STOPS]).astype(_STOPS))

    @classmethod
    def at(cls, ranked: Ranked, settings: np.ndarray, steps: np.ndarray | float = END) -> Self:
        return cls.of(ranked, settings, ([(s, 1)] for s in np.broadcast_to(steps, len(settings))))


def estimates(column: str, ours: Side, theirs: Side | None = None) -> pd.DataFrame:
    """Return each sample's ``mean`` over seeds, less that of ``theirs`` on the same seeds.

    Beside it are ``seeds``, how many of them lie ``above`` and ``below`` 0, its ``grain``, the
    fields of its ``Noise``, and each side's mean ``score`` and ``spent``.
    """
    sides, n_samples = [ours, theirs] if theirs else [ours], ours.n_samples
    seeds = np.unique(ours.ranked.ranking.seeds())
    size = max(_SCORES_AT_A_TIME // max(len(seeds), 1), 1)
    chunks = [range(n_samples)[start : start + size] for start in range(0, n_samples or 1, size)]
    return pd.concat((_summary(sides, column, c, seeds) for c in chunks), ignore_index=True)


def noise(table: pd.DataFrame) -> Noise:
    return Noise(*(table[name].to_numpy() for name in Noise._fields))


def intervals(column: str, side: Side) -> pd.DataFrame:
    """Return the ``mean`` of each sample, and its 95% interval from ``low`` to ``high``."""
    found = estimates(column, side)
    mean, half = found["mean"], noise(found).half_width()
    return pd.DataFrame({"mean": mean, "low": mean - half, "high": mean + half})


def _read(side: Side, column: str, samples: range, seeds: np.ndarray) -> np.ndarray:
    """Return [samples, seeds, values]. The score is NaN where a seed lacks one of the stops."""
    ranking = side.ranked.ranking
    stops = side.stops[side.stops["sample"].between(samples.start, samples.stop - 1)]
    seed, n_cells = pd.Index(seeds).get_indexer(ranking.seeds()), len(samples) * len(seeds)

    def matched(runs: np.ndarray, steps: np.ndarray) -> pd.DataFrame:
        points = pd.DataFrame({"setting": ranking.setting[runs], "step": steps, "seed": seed[runs]})
        found = points[points["seed"] >= 0].reset_index(names="at").merge(stops)
        return found.assign(cell=(found["sample"] - samples.start) * len(seeds) + found["seed"])

    values, weight = np.zeros((n_cells, _BLOCKS + N_BLOCKS)), np.zeros(n_cells)
    for runs, points in side.ranked.points(stops["setting"].unique(), column):
        last = np.flatnonzero(np.diff(runs, append=-1))
        at = np.concatenate([np.arange(len(runs)), last])
        found = matched(runs[at], np.concatenate([points[0], np.full(len(last), END)]))
        cells, cell = np.unique(found["cell"], return_inverse=True)
        sums = coo_array((found["weight"], (cell, np.arange(len(found)))), (len(cells), len(found)))
        values[cells] += sums @ points[2:, at[found["at"]]].T
        weight[cells] += sums.sum(1)
    values[~np.isclose(weight, 1)] = np.nan

    # The results hold the ends too, with or without curves, and with the means of folds.
    runs = np.flatnonzero(np.isin(ranking.setting, stops.loc[stops["step"] == END, "setting"]))
    ends = matched(runs, np.full(len(runs), END))
    for place, name in ((_SCORE, column), (_SPENT, ranking.paid)):
        values[ends["cell"], place] = ranking.values(name)[runs[ends["at"]]]
    return values.reshape(len(samples), len(seeds), values.shape[1])


def _summary(sides: list[Side], column: str, samples: range, seeds: np.ndarray) -> pd.DataFrame:
    read = [_read(side, column, samples, seeds) for side in sides]
    has = np.all([np.isfinite(values[..., _SCORE]) for values in read], 0)
    with np.errstate(invalid="ignore", over="ignore"):
        paired = read[0] - read[1] if len(read) > 1 else read[0]

    def mean(values: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return np.where(has, values, 0).sum(1) / has.sum(1)

    found = {"mean": mean(paired[..., _SCORE]), "seeds": has.sum(1)}
    for prefix, values in zip(("", "other_"), read, strict=False):
        found[f"{prefix}score"] = mean(values[..., _SCORE])
        found[f"{prefix}spent"] = mean(values[..., _SPENT])
    n_rows, overlap = (mean(read[0][..., place]).round(9) for place in (_ROWS, _OVERLAP))
    overlap = sides[0].ranked.ranking.overlap(column, overlap)
    lacks = (overlap == 1) & np.isnan(mean(paired[..., _BLOCKS])) & has.any(1)
    bound = np.full(len(has), np.nan)
    if column == "test_error" and lacks.any():
        n_rows = np.fmin(n_rows, _least_rows(sides[0], samples))
        # Two learners differ most by chance where they err on different rows.
        either = found["score"] + found.get("other_score", 0)
        bound = (np.minimum(either, 2 - either) - found["mean"] ** 2) / n_rows
    scores = np.where(has, paired[..., _SCORE], np.nan)
    found |= {"above": (scores > 0).sum(1), "below": (scores < 0).sum(1)}
    # Mistakes on one set of rows are whole numbers, so a difference is uncertain by half of one.
    found["grain"] = np.nan_to_num((column == "test_error") * (overlap == 1) * 0.5 / n_rows)
    rows = Rows(n_rows, overlap, mean(read[0][..., _NUMBERED]).round(9) == 1, bound)
    spread = noise_of(scores, paired[..., _BLOCKS:], rows)
    return pd.DataFrame(found | spread._asdict())


def _least_rows(side: Side, samples: range) -> np.ndarray:
    """Return how many test rows each sample's task has at least: its errors are shares of them."""

    def denominator(errors: pd.Series) -> float:
        shares = errors.dropna().unique()[:_SHARES_TRIED].tolist()
        fractions = [Fraction(share).limit_denominator(_MOST_TEST_ROWS) for share in shares]
        is_exact = shares and list(map(float, fractions)) == shares
        return max(fraction.denominator for fraction in fractions) if is_exact else np.nan

    ranking = side.ranked.ranking
    task = ranking.standings["task"].to_numpy()
    firsts = side.stops.drop_duplicates("sample").set_index("sample")["setting"]
    tasks = pd.Series(task[firsts], firsts.index).reindex(samples)
    own = np.isin(task[ranking.setting], tasks)
    errors = pd.Series(ranking.values("test_error")[own]).groupby(task[ranking.setting][own])
    return tasks.map(errors.agg(denominator)).to_numpy(float)
