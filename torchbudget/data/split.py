"""Choose the training and test rows of stored data."""

import numpy as np

from torchbudget.data.source import DataError

DEFAULT_TEST_FRACTION = 0.2

# Keeps a split apart from anything else that is drawn from the same seed.
_SPLIT_SALT = 0x73706C6974
_ORDER_SALT = 0x6F72646572


def permutation(n_rows: int, seed: int) -> np.ndarray:
    return np.argsort(_draws(n_rows, seed))


def stream_order(n_rows: int, seed: int) -> np.ndarray:
    """Return the order in which a seed's runs see shuffled training rows."""
    return np.argsort(_draws(n_rows, seed, _ORDER_SALT))


def split_rows(
    is_test: np.ndarray,
    seed: int,
    *,
    test_fraction: float | None,
    n_examples: int | None,
    shuffle: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the training and the test rows, each in stored order.

    A ``test_fraction`` pools all rows and replaces the split that ``is_test`` gives. ``n_examples``
    keeps a random subset of the training rows, or the first ones where the order matters.
    """
    draws = _draws(len(is_test), seed)
    if test_fraction is not None:
        is_test = _least(draws, max(1, round(test_fraction * len(draws))) if test_fraction else 0)
    train, test = np.flatnonzero(~is_test), np.flatnonzero(is_test)
    if not len(train):
        raise DataError(
            f"none of the {len(draws)} rows is left to train on. Lower test_fraction or add rows."
        )
    if shuffle and n_examples is not None:
        return train[_least(draws[train], n_examples)], test
    return train[:n_examples], test


def _draws(n_rows: int, seed: int, salt: int = _SPLIT_SALT) -> np.ndarray:
    # NumPy promises stable raw bits across versions, but not stable shuffles.
    return np.random.PCG64([salt, int(seed) % 2**64]).random_raw(n_rows)


def _least(draws: np.ndarray, count: int) -> np.ndarray:
    """Mark the rows that come first in the order of their draws, with no need to sort them."""
    if count >= len(draws):
        return np.ones(len(draws), bool)
    return draws < np.partition(draws, count)[count]
