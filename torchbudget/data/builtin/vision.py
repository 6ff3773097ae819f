"""Any image classification set of torchvision, as rows of pixels."""

import functools
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from torchbudget.data.builtin.images import Images, ImageSource
from torchbudget.data.builtin.mnist import mnist_images
from torchbudget.data.disk import READ_FAULTS, check_room, data_root
from torchbudget.data.keys import Whole
from torchbudget.data.source import DataError
from torchbudget.data.split import DEFAULT_TEST_FRACTION

# The training and test splits, where they are not called "train" and "test".
_SPLITS = {
    "FGVCAircraft": ("trainval", "test"),
    "ImageNet": ("train", "val"),
    "Imagenette": ("train", "val"),
    "OxfordIIITPet": ("trainval", "test"),
    "Places365": ("train-standard", "val"),
}


class Torchvision(ImageSource):
    """The class of ``torchvision.datasets`` that ``dataset`` names."""

    path_keys: ClassVar[frozenset[str]] = frozenset({"root"})

    source: Literal["torchvision"] = "torchvision"
    dataset: str
    root: Path | None = None
    variant: str | None = None
    image_size: Annotated[Whole, Field(gt=0, le=4096)] | None = None
    grayscale: bool = False

    def _images(self) -> Images:
        root = data_root(self.root)
        if self.dataset == "MNIST" and not self.variant and not self.image_size:
            return mnist_images(root)
        if (
            self.dataset == "ImageFolder"
            and self.encoder
            and not (self.image_size or self.grayscale)
        ):
            return _read(self.dataset, root, self.variant, 1, False, by_file=True)
        return _read(self.dataset, root, self.variant, self.image_size, self.grayscale)

    def _test_fraction(self) -> float | None:
        if self.test_fraction is None and not self._images().is_test.any():
            return DEFAULT_TEST_FRACTION
        return self.test_fraction


@functools.lru_cache(maxsize=1)
def _read(
    name: str,
    root: Path,
    variant: str | None,
    size: int | None,
    grayscale: bool,
    by_file: bool = False,
) -> Images:
    from torchvision import datasets

    cls = getattr(datasets, name, None)
    if not isinstance(cls, type):
        raise DataError(
            f"dataset = {name!r}: torchvision.datasets has no such class. "
            "Try FashionMNIST, CIFAR10, SVHN or ImageFolder."
        )
    arguments = _arguments(cls, root, variant)
    with _blaming(name, root):
        parts = [cls(**each) for each in arguments]
    names = {tuple(map(str, getattr(part, "classes", None) or ())) for part in parts}
    if len(names) > 1:
        raise DataError(f"{name} in {root}: the training and test images differ in classes.")
    pixels, labels, shape = _flatten(name, root, parts, size, grayscale)
    class_names = names.pop()
    if labels.max() >= len(class_names):
        class_names = ()
    files = tuple(file for part in parts for file, _ in part.samples) if by_file else ()
    is_test = np.arange(len(labels)) >= len(parts[0])
    return Images(pixels, labels, is_test, class_names=class_names, shape=shape, files=files)


@contextmanager
def _blaming(name: str, root: Path) -> Iterator[None]:
    try:
        yield
    except (*READ_FAULTS, HTTPException, ImportError, RuntimeError, TypeError) as error:
        raise DataError(
            f"torchvision could neither read {name} in {root} nor download it: {error}\n"
            "Set `root` to a writable folder, or to one where torchvision has unpacked this set."
        ) from error


def _items(name: str, root: Path, parts: list[Any]) -> Iterator[Any]:
    """A fault in the caller's loop does not pass through here, and so stays ours."""
    with _blaming(name, root):
        yield from (part[i] for part in parts for i in range(len(part)))


def _arguments(cls: type, root: Path, variant: str | None) -> list[dict[str, Any]]:
    """Return the constructor's arguments for the training part, and the test part if it has one."""
    # Some sets pass **kwargs on to their parent, so its parameters count too.
    accepted = set(inspect.signature(cls).parameters)
    if "kwargs" in accepted:
        accepted |= set(inspect.signature(cls.__mro__[1]).parameters)
    common: dict[str, Any] = {"root": str(root), "download": True}
    common = {key: value for key, value in common.items() if key in accepted}
    if {"train", "split"} <= accepted:
        if variant is None:
            raise DataError(f"{cls.__name__} needs `variant`: torchvision's `split` argument.")
        common["split"] = variant
    elif variant is not None:
        raise DataError(f"variant = {variant!r}: {cls.__name__} has no variants.")
    if "train" in accepted:
        return [common | {"train": train} for train in (True, False)]
    if "split" in accepted:
        return [common | {"split": split} for split in _SPLITS.get(cls.__name__, ("train", "test"))]
    if cls.__name__ == "ImageFolder":
        for test in (root / "test", root / "val"):
            if (root / "train").is_dir() and test.is_dir():
                return [{"root": str(root / "train")}, {"root": str(test)}]
    return [common]


def _flatten(
    name: str, root: Path, parts: list[Any], size: int | None, grayscale: bool
) -> tuple[np.ndarray, np.ndarray, tuple[int, ...]]:
    n_rows = sum(map(len, parts))
    if not n_rows:
        raise DataError(f"{name} holds no images.")
    labels = np.empty(n_rows, np.int64)
    for row, item in enumerate(_items(name, root, parts)):
        if len(item) != 2 or not hasattr(item[0], "convert") or not _is_class(item[1]):
            raise DataError(f"{name} is no classification set: it gives no (image, class) pairs.")
        image = item[0].convert("L" if grayscale or item[0].mode == "L" else "RGB")
        if size:
            image = image.resize((size, size))
        if row == 0:
            first = image
            n_features = np.asarray(first).size
            check_room(n_rows * n_features, name, "Set `image_size` to shrink the images.")
            pixels = np.empty((n_rows, n_features), np.uint8)
        if image.size != first.size:
            raise DataError(
                f"{name}: image {row} is {image.size} but the first is {first.size}. "
                "Set `image_size` to resize them all."
            )
        pixels[row] = np.atleast_3d(image.convert(first.mode)).transpose(2, 0, 1).ravel()
        labels[row] = item[1]
    return pixels, labels, (len(first.getbands()), first.height, first.width)


def _is_class(label: Any) -> bool:
    return np.ndim(label) == 0 and np.asarray(label).dtype.kind in "iub"
