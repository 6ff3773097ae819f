"""CIFAR-10 (Krizhevsky, Nair and Hinton), from torchvision or from copies as image files."""

import functools
import tarfile
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Literal

import numpy as np

from torchbudget.data.builtin.images import Images
from torchbudget.data.builtin.vision import Torchvision
from torchbudget.data.disk import FileStamp, blaming, data_root, stamp
from torchbudget.data.source import DataError, Dataset

_COPIES_NOTE = "These images are copies from images/cifar10_*.tar.gz, and not CIFAR-10's own files."


class Cifar10(Torchvision):
    """``images/cifar10_{train,test}.tar.gz`` of ``CLASS/NAME.jpg`` stand in, where they exist."""

    source: Literal["cifar10"] = "cifar10"  # type: ignore[assignment]
    dataset: Literal["CIFAR10"] = "CIFAR10"
    variant: None = None
    image_size: None = None
    grayscale: Literal[False] = False

    def load(self, seed: int = 0, *, for_samplers: bool = False) -> Dataset:
        data = super().load(seed, for_samplers=for_samplers)
        return replace(data, notes=data.notes + (_COPIES_NOTE,) * bool(self._copies()))

    def _copies(self) -> list[Path]:
        folder = data_root(self.root) / "images"
        paths = [folder / f"cifar10_{part}.tar.gz" for part in ("train", "test")]
        return paths if all(path.is_file() for path in paths) else []

    def _images(self) -> Images:
        return _read(*map(stamp, copies)) if (copies := self._copies()) else super()._images()


@functools.lru_cache(maxsize=1)
def _read(*archives: FileStamp) -> Images:
    from PIL import Image

    found = {}
    for is_test, (path, *_) in enumerate(archives):
        with blaming(path, tarfile.TarError), tarfile.open(path) as archive:
            for member in archive:
                name = PurePosixPath(member.name)
                if member.isfile() and (file := archive.extractfile(member)):
                    if (image := Image.open(file)).size != (32, 32):
                        raise DataError(f"{path}: {name} is not 32 by 32 pixels.")
                    pixels = np.asarray(image.convert("RGB")).transpose(2, 0, 1).ravel()
                    found[bool(is_test), name.parent.name, name.name] = pixels
    if not (keys := sorted(found)):
        raise DataError(f"{archives[0].path} holds no images.")
    in_test, folders, _ = map(np.array, zip(*keys, strict=True))
    names, labels = np.unique(folders, return_inverse=True)
    rows = np.stack([found[key] for key in keys])
    return Images(rows, labels, in_test, class_names=tuple(names.tolist()), shape=(3, 32, 32))
