"""The sampler of Dekel, Gentile and Sridharan (2012), in the form of their experiments."""

from torch import Tensor

from torchbudget.engines.sampler import PULLED, Variant
from torchbudget.labels.least_squares import ThresholdSampler


class DGS(ThresholdSampler, version=1):
    """Ask when ``m² ≤ threshold·xᵀPx·ln(1 + t)``; pull m = w·x into [−1, 1] before storing."""

    _variant = Variant(PULLED)

    @staticmethod
    def asks(
        margin: Tensor, variance: Tensor, step: Tensor, level: Tensor, threshold: Tensor
    ) -> Tensor:
        return margin**2 <= threshold * (1 + step).log() * level * variance
