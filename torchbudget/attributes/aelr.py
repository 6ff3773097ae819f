"""AELR (Hazan and Koren, 2012) and its two-phase form (Kukliansky and Shamir, 2015)."""

from torchbudget.attributes.step_size import SinglePhaseLearner, TwoPhaseLearner
from torchbudget.engines import gradient


class AELR(SinglePhaseLearner, version=1):
    """Attribute-efficient lasso regression: exponentiated gradient in the L1 ball.

    ⌈k/2⌉ uniform reads give x̃, and the rest, drawn in proportion to ``|w|``, give ŷ. Then
    ``θ ← θ − clip(eta·(ŷ − y)·x̃, ±1)`` and ``w = B·sinh θ / Σ cosh θ``.

    Args:
        k: Reads of each example, 2 or more.
        radius: The bound B on the L1 norm of w.
        eta: The step size. See ``theory.aelr_eta``.
    """

    _variant = gradient.Variant(gradient.AELR, two_phase=False)


class TwoPhaseAELR(TwoPhaseLearner, version=1):
    """AELR that estimates s = E[x²] from its own reads, then reads x in proportion to s.

    The reads for ŷ then follow ``|w|·√s``. It takes AELR's parameters, and:

    Args:
        n_examples: The stream's length, a tenth of which is the first phase. Without it, s is
            renewed each time the stream has doubled.
    """

    _variant = gradient.Variant(gradient.AELR, two_phase=True)
