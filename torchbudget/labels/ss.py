"""The selective samplers of Cavallanti, Cesa-Bianchi and Gentile (2008)."""

from typing import Unpack

from torchbudget.core.settings import NON_NEGATIVE, Domain, PerRun, SettingError, check_switch
from torchbudget.engines.sampler import Settings, Variant, small_margin
from torchbudget.labels.base import RATE
from torchbudget.labels.least_squares import (
    LeastSquaresOptions,
    LeastSquaresSampler,
    ThresholdSampler,
)


class SS(ThresholdSampler, version=1):
    """Ask when the margin is small, and store every row asked for.

    Asks when ``N·D² ≤ threshold·‖x‖²·ln t``, with N rows stored and D = w·x / (1 + xᵀPx).
    """

    asks = staticmethod(small_margin)


class SSMD(ThresholdSampler, version=1):
    """Ask as SS does, and store only mistakes. N counts the rows stored, not the labels."""

    _variant = Variant(mistakes_only=1)
    asks = staticmethod(small_margin)


class SSNL(LeastSquaresSampler, version=1):
    """Ask for the label of the row after one that meets SS's test, so stored rows are unbiased.

    Args:
        eigenvalue: λ, the least non-zero eigenvalue of E[xxᵀ], selects the theory's constants:
            128/λ replaces ``threshold``, and it asks while ``N ≤ 16·max(d, ln t)/λ²``. On unit
            rows of full rank that is at least 16·d³ labels.
        mistakes_only: Store only mistakes.
    """

    _domains = {
        "threshold": NON_NEGATIVE,
        "rate": RATE,
        "eigenvalue": Domain("must be above 0, or None.", lambda v: 0 < v < 1e300, absent=0.0),
    }
    _spending_rules = ("threshold", "eigenvalue")
    _for_engine = ("rate", "eigenvalue")
    asks = staticmethod(small_margin)

    def __init__(
        self,
        n_features: int,
        threshold: PerRun = 1.0,
        *,
        rate: PerRun = None,
        eigenvalue: PerRun = None,
        mistakes_only: bool = False,
        **options: Unpack[LeastSquaresOptions],
    ) -> None:
        if eigenvalue is not None and options.get("kernel") == "rbf":
            raise SettingError("eigenvalue", eigenvalue, "the theory is for the linear kernel.")
        self._variant = Variant(
            mistakes_only=check_switch("mistakes_only", mistakes_only), delayed=1
        )
        settings = {"threshold": threshold, "rate": rate, "eigenvalue": eigenvalue}
        super().__init__(n_features, settings, **options)

    def _engine_settings(self) -> Settings:
        settings = super()._engine_settings()
        theory = 128 / settings.eigenvalue[:, None]
        threshold = theory.where(theory.isfinite(), settings.rule_parameters)
        return settings._replace(rule_parameters=threshold)
