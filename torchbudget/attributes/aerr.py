"""AERR (Hazan and Koren, 2012) and its two-phase form (Kukliansky and Shamir, 2015)."""

from torchbudget.attributes.step_size import SinglePhaseLearner, TwoPhaseLearner
from torchbudget.engines import gradient


class AERR(SinglePhaseLearner, version=1):
    """Attribute-efficient ridge regression: gradient descent in the L2 ball.

    ⌈k/2⌉ uniform reads give x̃, and the rest, drawn in proportion to w², give ŷ. Then
    ``w ← w − eta·(ŷ − y)·x̃``, scaled back into the ball.

    Args:
        k: Reads of each example, 2 or more.
        radius: The bound B on the L2 norm of w.
        eta: The step size. See ``theory.aerr_eta``.
    """

    _variant = gradient.Variant(gradient.AERR, two_phase=False)


class TwoPhaseAERR(TwoPhaseLearner, version=1):
    """AERR that estimates s = E[x²] from its own reads, then reads x in proportion to √s.

    The reads for ŷ then follow ``|w|·√s``. It takes AERR's parameters, and:

    Args:
        n_examples: The stream's length, a tenth of which is the first phase. Without it, s is
            renewed each time the stream has doubled.
    """

    _variant = gradient.Variant(gradient.AERR, two_phase=True)
