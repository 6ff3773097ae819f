"""MNIST, read in place from its four IDX files, so that the folder may be read-only."""

import functools
import gzip
import math
import os
import tempfile
from http.client import HTTPException
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np

from torchbudget.data.builtin.images import Images, ImageSource
from torchbudget.data.disk import READ_FAULTS, FileStamp, data_root, stamp
from torchbudget.data.source import DataError

FILES = (
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
)
_FOLDER = Path("MNIST", "raw")  # torchvision's layout
_MIRROR = "https://ossci-datasets.s3.amazonaws.com/mnist/"
_UNSIGNED_BYTES = b"\0\0\x08"


class MNIST(ImageSource):
    """60,000 training and 10,000 test digits of 784 pixels (LeCun, Cortes and Burges)."""

    path_keys: ClassVar[frozenset[str]] = frozenset({"root"})

    source: Literal["mnist"] = "mnist"
    root: Path | None = None

    def _images(self) -> Images:
        return mnist_images(data_root(self.root))


def mnist_images(root: Path) -> Images:
    if not all(_find(root, name) for name in FILES):
        _download(root)
    return _read(*(stamp(_find(root, name) or root / _FOLDER / name) for name in FILES))


def _find(root: Path, name: str) -> Path | None:
    names = (name, name.removesuffix(".gz"))
    places = (folder / name for folder in (root / _FOLDER, root) for name in names)
    return next(filter(os.path.isfile, places), None)


def _download(root: Path) -> None:
    folder = root / _FOLDER
    try:
        root.mkdir(parents=True, exist_ok=True)
        # Other workers may be looking, so a file appears under its name only when it is whole.
        with tempfile.TemporaryDirectory(dir=root) as scratch:
            from torchvision import datasets

            datasets.MNIST(scratch, download=True)
            folder.mkdir(parents=True, exist_ok=True)
            for name in FILES:
                if not _find(root, name):
                    (scratch / _FOLDER / name).replace(folder / name)
    except (OSError, RuntimeError, HTTPException) as error:
        missing = ", ".join(name for name in FILES if not _find(root, name))
        cause = str(error).strip().rpartition("\n")[2]
        raise DataError(
            f"MNIST is not in {root} and could not be downloaded there ({cause}).\n"
            f"Put these files from {_MIRROR} in {folder}: {missing}.\n"
            "Or set `root` or TORCHBUDGET_DATA to the folder that holds them."
        ) from error


@functools.lru_cache(maxsize=1)
def _read(*files: FileStamp) -> Images:
    x, y, x_test, y_test = (
        _read_idx(file.path, n_dims) for file, n_dims in zip(files, (3, 1, 3, 1), strict=True)
    )
    if len(x) != len(y) or len(x_test) != len(y_test) or x.shape[1:] != x_test.shape[1:]:
        raise DataError(
            f"the MNIST files in {files[0].path.parent} do not belong together: their shapes are "
            f"{x.shape}, {y.shape}, {x_test.shape} and {y_test.shape}."
        )
    labels = np.concatenate([y, y_test]).astype(np.int64)
    pixels = np.concatenate([x, x_test]).reshape(len(labels), -1)
    return Images(pixels, labels, np.arange(len(labels)) >= len(y))


def _read_idx(path: Path, n_dims: int) -> np.ndarray:
    try:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if data[:4] != _UNSIGNED_BYTES + bytes([n_dims]):
            raise ValueError("it is not the IDX file that its name says")
        shape = np.frombuffer(data, ">u4", n_dims, offset=4).tolist()
        return np.frombuffer(data, np.uint8, math.prod(shape), 4 + 4 * n_dims).reshape(shape)
    except (*READ_FAULTS, OverflowError) as error:
        raise DataError(
            f"{path} is damaged ({error}). Replace it with the copy at {_MIRROR}."
        ) from error
