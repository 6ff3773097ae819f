"""The random stream: Philox4x32-10, keyed by the seed and counted by (step, slot).

Slot s of a step is word s % 4 of the counter (step's low half, step's high half, s // 4, 0).
The numba and Triton kernels produce the same words.
"""

import torch
from torch import Tensor

MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
ROUNDS = 10
LOW_HALF = 0xFFFFFFFF


def words(seed: Tensor, step: Tensor, n_slots: int) -> Tensor:
    """Return 32-bit words as int64 [..., n_slots]; ``seed`` and ``step`` broadcast together."""
    seed, step = seed[..., None], step[..., None]
    key0, key1 = seed & LOW_HALF, (seed >> 32) & LOW_HALF
    c2 = torch.arange((n_slots + 3) // 4, device=seed.device)
    c0, c1, c3 = step & LOW_HALF, step >> 32, torch.zeros_like(c2)
    for _ in range(ROUNDS):
        # The products wrap around in int64, which leaves all 64 of their bits right.
        first, second = c0 * MULTIPLIERS[0], c2 * MULTIPLIERS[1]
        c0, c1 = ((second >> 32) ^ c1 ^ key0) & LOW_HALF, second & LOW_HALF
        c2, c3 = ((first >> 32) ^ c3 ^ key1) & LOW_HALF, first & LOW_HALF
        key0, key1 = key0 + KEY_STEPS[0], key1 + KEY_STEPS[1]
    return torch.stack([c0, c1, c2, c3], -1).flatten(-2)[..., :n_slots]


def uniform(word: Tensor) -> Tensor:
    """Map words to float64 strictly between 0 and 1."""
    return (word.double() + 0.5) / 2**32


def below(word: Tensor, bound: Tensor | int) -> Tensor:
    """Map words to whole numbers in [0, bound)."""
    return (word * bound) >> 32
