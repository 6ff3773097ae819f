"""AER (Cesa-Bianchi, Shalev-Shwartz and Shamir, 2011)."""

from typing import Unpack

from torch import Tensor

from torchbudget.attributes.base import AttributeOptions
from torchbudget.attributes.gradient import MAX_READS, GradientLearner
from torchbudget.core.saving import check_range
from torchbudget.core.settings import POSITIVE, Domain, PerRun, SettingError
from torchbudget.engines import gradient


class AER(GradientLearner, version=1):
    """Projected stochastic gradient descent on the L1 ball, from k reads of each example.

    k/2 distinct uniform reads give x̃, and k/2 reads drawn in proportion to ``|w|`` give ŷ. Then
    ``w ← (1 − 1/t)·w − 2/(lam·t)·(ŷ − y)·x̃``, projected on the ball.

    Args:
        k: Reads of each example; even, and at most twice ``n_features``.
        radius: The bound B on the L1 norm of w.
        lam: The regularisation λ, which also sets the step. See ``theory.aer_lam``.
    """

    _domains = {
        "k": Domain(
            f"AER splits its reads in two, so k must be even (and at most {MAX_READS:,}). "
            "Try 2 or 4.",
            lambda k: 2 <= k <= MAX_READS and k % 2 == 0,
            whole=True,
        ),
        "lam": POSITIVE,
    }
    _variant = gradient.Variant(gradient.AER, two_phase=False)
    _pace = "lam"

    def __init__(
        self,
        n_features: int,
        k: PerRun = 4,
        radius: PerRun = 1.0,
        lam: PerRun = 1.0,
        **options: Unpack[AttributeOptions],
    ) -> None:
        super().__init__(n_features, {"k": k, "radius": radius, "lam": lam}, **options)
        if (most := int(self.k.max())) > 2 * n_features:
            reason = f"AER reads k/2 distinct attributes, and there are only {n_features}."
            raise SettingError("k", most, reason)

    def _check_state(self, state: dict[str, Tensor]) -> None:
        super()._check_state(state)
        check_range(state, "k", 2, 2 * self.n_features)
