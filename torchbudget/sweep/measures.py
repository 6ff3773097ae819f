"""The measures that rank each family, and the area under a run's curve."""

from collections.abc import Sequence

import numpy as np

N_BLOCKS = 20  # of the test rows. Stored scores rely on it
AREA = "area"
TOTAL_COST = "total_cost"  # a predictor's tests and mistakes, in money
PAID = {
    "attributes": "attributes_read",
    "labels": "labels_queried",
    "prediction": "attributes_read",
}
# A task takes the first that it has. For all of them, less is better.
USUAL_SCORES = {
    "attributes": ("mse",),
    "labels": ("error", "mse"),
    "prediction": (TOTAL_COST, "error", "mse"),
}


def areas(
    measures: Sequence[str], points: np.ndarray, n_points: np.ndarray, family: str
) -> dict[str, np.ndarray]:
    """Return each run's ``test_area`` and ``validation_area``, where it has such rows.

    That is the mean of its usual score over what it bought, from its first point to its last.

    Args:
        points: [points, measures], run after run.
        n_points: Of each run.
    """
    if {f"test_{AREA}", f"validation_{AREA}"} & {*measures}:  # a user's metric has the name
        return {}
    run, found = np.repeat(np.arange(len(n_points)), n_points), {}
    weights = area_weights(points[:, measures.index(PAID[family])], run)
    for rows in ("test", "validation"):
        if names := [n for score in USUAL_SCORES[family] if (n := f"{rows}_{score}") in measures]:
            scores = points[:, measures.index(names[0])]
            found[f"{rows}_{AREA}"] = np.bincount(run, weights * scores)
    return found


def area_weights(spent: np.ndarray, curve: np.ndarray) -> np.ndarray:
    """Return each point's share of its curve's area, by trapezoids. Curves lie end to end.

    A curve that bought nothing after its first point is its last point.
    """
    goes_on = np.append(curve[1:] == curve[:-1], False)
    to_next = np.where(goes_on, np.diff(spent, append=0), 0)
    width = np.bincount(curve, to_next)[curve]
    shares = (to_next + np.roll(to_next, 1)) / np.where(width > 0, 2 * width, 1)
    return np.where(width > 0, shares, ~goes_on)
