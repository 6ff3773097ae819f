"""The sampler of Dekel, Gentile and Sridharan (2012), in the form of their experiments."""

from torchbudget.engines.sampler import LOG_1P, PULLED, Variant, rules
from torchbudget.labels.least_squares import ThresholdSampler


class DGS(ThresholdSampler, version=1):
    """Ask when ``m² ≤ threshold·xᵀPx·ln(1 + t)``; pull m = w·x into [−1, 1] before storing."""

    _variant = Variant(rules.MARGIN_WITHIN_VARIANCE, LOG_1P, PULLED)
