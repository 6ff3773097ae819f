"""The 8 × 8 digits that ship with scikit-learn."""

import functools
from typing import Literal

import numpy as np

from torchbudget.data.builtin.images import Images, ImageSource
from torchbudget.data.split import DEFAULT_TEST_FRACTION, permutation


class Digits(ImageSource):
    """1,797 digits of 64 pixels, with the same fifth held out for every seed."""

    source: Literal["digits"] = "digits"

    def _images(self) -> Images:
        return _read()


@functools.cache
def _read() -> Images:
    from sklearn.datasets import load_digits

    pixels, labels = load_digits(return_X_y=True)
    is_test = permutation(len(labels), seed=0) < round(DEFAULT_TEST_FRACTION * len(labels))
    return Images(pixels.astype(np.uint8), labels.astype(np.int64), is_test, white=16)
