import gzip

import numpy as np
import pytest
import torch


@pytest.fixture(scope="session")
def three_or_five(data_file):
    """MNIST 3 (−1) against 5 (+1) with pixels in [0, 1]: the training part, then the test part."""

    def read(name, header):
        raw = gzip.decompress(data_file(f"MNIST/raw/{name}-ubyte.gz").read_bytes())
        return np.frombuffer(raw, np.uint8, offset=header)

    def part(name):
        images, digits = read(f"{name}-images-idx3", 16), read(f"{name}-labels-idx1", 8)
        keep = np.isin(digits, (3, 5))
        return torch.tensor(images.reshape(-1, 784)[keep] / 255), torch.tensor(digits[keep] - 4.0)

    return part("train"), part("t10k")
