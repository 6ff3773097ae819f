"""How sure a sampler of two classes may be, when its labels all lie near its own border.

Such labels hardly show how the odds rise further out. But a sampler chooses rows by their features
alone, so Bayesian inference from them needs no correction: a Gaussian process on the first labels
says how often the sampler's predictions are right, over all the rows.
"""

import numpy as np
from scipy import linalg, optimize, special

MOST_LABELS, MOST_ROWS = 400, 1000

_DEVIATIONS = 2.0 ** np.arange(-2.0, 3.5)  # of the probit over the rows, each as likely at first
_SWEEPS, _DAMPING = 12, 0.7


def fitted_slope(kernel: np.ndarray, own: np.ndarray, y: np.ndarray, margins: np.ndarray) -> float:
    """Return the slope at which the mean probability of the predictions is their expected accuracy.

    Args:
        kernel: [labels + rows, labels], scaled so that a row has a variance of about 1.
        own: [rows], each row's kernel with itself.
        y: [labels], ±1.
        margins: [rows], the sampler's.
    """
    evidence, accuracy = [], []
    for deviation in _DEVIATIONS:
        among, across = np.split(1 + deviation**2 * kernel, [len(y)])  # 1 is for an intercept
        log_evidence, mean, variance = _posterior(among, across, 1 + deviation**2 * own, y)
        evidence.append(log_evidence)
        accuracy.append(special.ndtr(np.sign(margins) * mean / np.sqrt(1 + variance)).mean())
    goal, size = special.softmax(evidence) @ accuracy, np.abs(margins) / np.abs(margins).mean()

    def excess(log_slope: float) -> float:
        return abs(special.expit(np.exp(log_slope) * size).mean() - goal)

    best = optimize.minimize_scalar(excess, bounds=(-4, 4), method="bounded")
    return float(np.exp(best.x) / np.abs(margins).mean())


def _posterior(
    among: np.ndarray, across: np.ndarray, own: np.ndarray, y: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the log evidence, and the rows' means and variances, by expectation propagation.

    Each label stands as a noisy measurement: ``site_mean``, with the variance ``noise``.
    """
    precision, shift = np.full(len(y), 0.3), 0.4 * y
    for _ in range(_SWEEPS):
        noise, site_mean = 1 / precision, shift / precision
        factor = linalg.cho_factor(among + np.diag(noise))
        inverse = linalg.cho_solve(factor, np.eye(len(y)))
        weights, spread = inverse @ site_mean, 1 / inverse.diagonal()
        # What the other labels say of each one's probit.
        mean, variance = site_mean - weights * spread, np.maximum(spread - noise, 1e-9)
        scale = np.sqrt(1 + variance)
        log_chance = special.log_ndtr(z := y * mean / scale)
        hazard = np.exp(-(z**2) / 2 - log_chance) / np.sqrt(2 * np.pi)
        curve = hazard * (z + hazard) / scale**2
        new = np.maximum(curve / (1 - variance * curve), 1e-6)
        precision += _DAMPING * (new - precision)
        shift += _DAMPING * (new * mean + y * hazard / scale * (1 + variance * new) - shift)
    evidence = (log_chance + (np.log(spread) + weights**2 * spread) / 2).sum()
    evidence -= np.log(factor[0].diagonal()).sum() + site_mean @ weights / 2
    return evidence, across @ weights, own - ((across @ inverse) * across).sum(1)
