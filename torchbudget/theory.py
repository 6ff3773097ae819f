"""The parameters and bounds that the papers' theorems give."""

import math

__all__ = [
    "aelr_eta",
    "aer_excess_risk",
    "aer_lam",
    "aerr_eta",
    "least_reads",
    "low_noise_exponents",
]


def aer_lam(n_features: int, k: int, n_examples: int) -> float:
    """Return AER's λ for ‖x‖∞ ≤ 1. It has the proof's constant 16, where the theorem prints 12."""
    return 16 * n_features * math.sqrt(math.log(n_examples) / (k * n_examples))


def aer_excess_risk(
    n_features: int, k: int, n_examples: int, radius: float, delta: float = 0.05
) -> float:
    """Return the bound on AER's excess risk that holds with probability 1 − delta."""
    deviation = 4 * math.sqrt(2 * math.log(1 / delta) / n_examples)
    return radius**2 * (aer_lam(n_features, k, n_examples) + deviation)


def aerr_eta(n_features: int, k: int, n_examples: int) -> float:
    """Return AERR's step size for ‖x‖₂ ≤ 1."""
    return math.sqrt(math.ceil(k / 2) / (2 * n_features * n_examples))


def aelr_eta(n_features: int, k: int, n_examples: int, radius: float) -> float:
    """Return AELR's step size for ‖x‖∞ ≤ 1."""
    reads = math.ceil(k / 2) * math.log(2 * n_features)
    return math.sqrt(reads / (10 * n_features * n_examples)) / (2 * radius)


def least_reads(n_features: int, epsilon: float) -> float:
    """Return the reads in all that any learner needs, at worst, for excess risk under epsilon."""
    if n_features < 4 or not 0 < epsilon < 1 / 16:
        given = f"{n_features} and {epsilon}"
        raise ValueError(f"the bound needs n_features ≥ 4 and 0 < epsilon < 1/16, not {given}.")
    return math.floor(n_features / (96 * epsilon)) / 2


def low_noise_exponents(alpha: float) -> dict[str, float]:
    """Return the powers of the number of steps that bound regret a step, and SSNL's labels."""
    return {
        "rls_regret": 1 / (2 + alpha) - 1,
        "ssnl_regret": 2 / (3 + alpha) - 1,
        "ssnl_labels": 2 / (2 + alpha),
    }
