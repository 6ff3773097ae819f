"""What the image sources share: choosing classes, splitting, and scaling pixels."""

import functools
import itertools
import math
from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import field_validator

from torchbudget.data.disk import check_room, digest_arrays, digest_files
from torchbudget.data.keys import Count, Share
from torchbudget.data.preparing.scaling import Scaling
from torchbudget.data.source import DataError, Dataset, Source
from torchbudget.data.split import split_rows

if TYPE_CHECKING:
    from torchbudget.data.preparing.preparation import Preparation

CENTRING_NOTE = (
    "Pixels were centred on the means of fully read training rows, "
    "which uses information outside the attribute budget."
)
UNIT_ROWS_NOTE = (
    "Rows were scaled to unit length, which reads every pixel "
    "and so uses information outside the attribute budget."
)


@dataclass(frozen=True)
class Images:
    """A whole set as it is stored. Bytes are cheap to keep, and to select from for each seed."""

    pixels: np.ndarray  # [rows, features], uint8
    labels: np.ndarray  # [rows], int64
    is_test: np.ndarray  # [rows], bool
    white: int = 255
    class_names: tuple[str, ...] = ()  # by label; where empty, the labels are the names
    shape: tuple[int, ...] = ()  # of one image, as channels, height and width; or a grey square
    files: tuple[str, ...] = ()  # where each image is a file, which an encoder takes at full size

    def picture(self, row: int) -> Any:
        if self.files:
            return self.files[row]
        pixels = (self.pixels[row] * (255 / self.white)).round().astype(np.uint8)
        shape = self.shape or (1, *[math.isqrt(len(pixels))] * 2)
        return pixels.reshape(shape).transpose(1, 2, 0).repeat(3 // shape[0], 2)

    @functools.cached_property
    def digest(self) -> str:
        return digest_arrays(self.pixels, self.labels, self.is_test)


class ImageSource(Source):
    """Labelled images as rows of pixels in [0, 1]."""

    list_keys: ClassVar[frozenset[str]] = frozenset({"classes"})

    source: str
    classes: tuple[int, ...] | Literal["all-pairs"] | None = None
    center: bool = False
    normalize: bool = False
    n_examples: Count | None = None
    shuffle: bool = True
    test_fraction: Share | None = None
    task: Literal["multiclass"] | None = None  # lets attribute learners take over two classes
    encoder: str | None = None

    @field_validator("classes", mode="before")
    @classmethod
    def _check_classes(cls, value: Any) -> Any:
        if value is None or (isinstance(value, str) and value == "all-pairs"):
            return value
        is_list = isinstance(value, list | tuple | range)
        if not is_list or not all(type(c) is int or isinstance(c, np.integer) for c in value):
            raise ValueError('must be a list of class numbers, such as [3, 5], or "all-pairs"')
        if len(value) < 2 or len(set(value)) < len(value):
            raise ValueError("must name two or more classes, each once")
        return tuple(map(int, value))

    @abstractmethod
    def _images(self) -> Images:
        """Return the whole set, from a cache after the first call."""

    def _test_fraction(self) -> float | None:
        return self.test_fraction

    def expand(self) -> list[Source]:
        classes = self._chosen_classes()
        if self.classes != "all-pairs":
            return [self]
        pairs = itertools.combinations(classes, 2)
        return [self.model_copy(update={"classes": pair}) for pair in pairs]

    @property
    def splits_by_seed(self) -> bool:
        return bool(self._test_fraction()) or (self.shuffle and self.n_examples is not None)

    def fingerprint(self) -> str:
        if not self.encoder:
            return self._images().digest
        from torchbudget.data.encoders import Encoder

        files = digest_files(*map(Path, self._images().files))
        return self._images().digest + files + Encoder.named(self.encoder).digest

    def load(self, seed: int = 0, *, for_samplers: bool = False) -> Dataset:
        if self.classes == "all-pairs":
            raise DataError('classes = "all-pairs" is many tasks. Load one, such as [3, 5].')
        images, classes = self._images(), self._chosen_classes()
        rows = np.flatnonzero(np.isin(images.labels, classes))
        train, test = (
            rows[part]
            for part in split_rows(
                images.is_test[rows],
                seed,
                test_fraction=self._test_fraction(),
                n_examples=self.n_examples,
                shuffle=self.shuffle,
            )
        )
        x, x_test = self._scaled(images, train, test)
        binary = len(classes) == 2
        y, y_test = (
            torch.from_numpy((images.labels[part, None] == classes).argmax(1))
            for part in (train, test)
        )
        if binary:
            y, y_test = (2 * y - 1).float(), (2 * y_test - 1).float()
        return Dataset(
            x,
            y,
            x_test if len(test) else None,
            y_test if len(test) else None,
            "binary" if binary else "multiclass",
            self.shuffle,
            tuple(images.class_names[c] if images.class_names else str(c) for c in classes),
            notes=(CENTRING_NOTE,) * self.center
            + (UNIT_ROWS_NOTE,) * (self.normalize and not for_samplers),
            test_numbers=torch.from_numpy(np.searchsorted(rows, test))
            if self._test_fraction()
            else None,
        )

    def preparation(self, seed: int, for_samplers: bool) -> "Preparation":
        """Return what takes rows as ``load`` gives them and, with an encoder, image files too."""
        from torchbudget.data.encoders import Encoder
        from torchbudget.data.preparing.preparation import Preparation
        from torchbudget.data.preparing.raw_rows import Schema
        from torchbudget.data.reading.columns import Column

        x = self.model_copy(update={"center": False, "normalize": False}).load(seed).x.numpy()
        if not self.encoder or getattr(self, "grayscale", False):
            return Preparation(x.shape[1])
        scaling = Scaling(
            normalize=self.normalize, mean=x.mean(0, np.float64) if self.center else None
        )
        schema, column = Schema(("path",), ("path",), "", True), Column(name="path", kind="images")
        return Preparation(
            x.shape[1], scaling, schema, (column,), encoder=Encoder.named(self.encoder).record()
        )

    def _chosen_classes(self) -> tuple[int, ...]:
        present = np.unique(self._images().labels).tolist()
        if self.classes is None or isinstance(self.classes, str):
            return tuple(present)
        if absent := sorted(set(self.classes) - set(present)):
            raise DataError(
                f"classes = {list(self.classes)}: {self.source} has no class {absent[0]}. "
                f"Its classes run from {present[0]} to {present[-1]}."
            )
        return self.classes

    def _scaled(self, images: Images, train: np.ndarray, test: np.ndarray) -> list[torch.Tensor]:
        n_cells = (len(train) + len(test)) * images.pixels.shape[1]
        check_room(5 * n_cells, f"these {self.source} images", "Set `classes` or `n_examples`.")
        if self.encoder:
            from torchbudget.data.encoders import embed

            vectors = embed(map(images.picture, [*train, *test]), self.encoder).numpy()
            scaled, mean = (
                np.split(vectors, [len(train)]),
                vectors[: len(train)].mean(0, np.float64),
            )
        else:
            parts = [images.pixels[train], images.pixels[test]]
            scaled = [np.divide(part, np.float32(images.white), dtype=np.float32) for part in parts]
            # Integer sums are exact, so the means do not depend on the machine.
            mean = self.center and parts[0].sum(0, dtype=np.int64) / (len(train) * images.white)
        if self.center:
            for x in scaled:
                x -= np.float32(mean)
        if self.normalize:
            for x in scaled:
                length = np.sqrt(np.einsum("ij,ij->i", x, x))
                x /= np.where(length > 0, length, 1)[:, None]
        return [torch.from_numpy(x) for x in scaled]
