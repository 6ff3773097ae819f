"""Images as vectors, from files, PIL images or arrays of pixels."""

import hashlib
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from torchbudget.data.encoders.encoder import SAFELY, Encoder
from torchbudget.data.source import DataError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff")
MAX_PIXELS = 120_000_000
MAX_FILE_BYTES = 2**29
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")  # none starts another program
_MOST_OBLONG = 8  # an encoder scales the short side up, and would fill the memory with a thin strip
_PART = 64
_BATCH = {"cpu": 1, "cuda": _PART}


class UnreadableError(DataError):
    """One image cannot be read. The message is the cause alone."""


class ImageNetwork:
    def __init__(self, encoder: Encoder, device: torch.device) -> None:
        from transformers import AutoImageProcessor

        with encoder.loading():
            self._processor = AutoImageProcessor.from_pretrained(encoder.folder, **SAFELY)
        network, self._has_pooler = encoder.network()
        self._network, self._device = getattr(network, "vision_model", network).to(device), device

    @staticmethod
    def checked(items: Sequence[Any], encoder: Encoder) -> list[Any]:
        kinds = str, os.PathLike, Image.Image, Tensor, np.ndarray
        for place, item in enumerate(items):
            if not isinstance(item, kinds):
                raise DataError(f"{encoder.name} encodes images, but item {place} is {item!r:.40}.")
        return list(items)

    @staticmethod
    def digest(item: Any) -> bytes:
        if not isinstance(item, str | os.PathLike):
            image = read_image(item)
            return hashlib.sha256(repr(image.size).encode() + image.tobytes()).digest()
        try:
            with _opened(item) as file:
                return hashlib.file_digest(file, "sha256").digest()
        except (OSError, ValueError) as error:
            raise UnreadableError(getattr(error, "strerror", None) or str(error)) from error

    @staticmethod
    def in_parts(images: dict[bytes, Any]) -> Iterator[list[bytes]]:
        digests = list(images)
        return (digests[start : start + _PART] for start in range(0, len(digests), _PART))

    def prepared(self, item: Any) -> Tensor:
        return self._processor(images=read_image(item), return_tensors="pt")["pixel_values"][0]

    def __call__(self, images: list[Tensor]) -> Tensor:
        # Batches have one shape, so no vector depends on its company.
        size, vectors = _BATCH.get(self._device.type, 1), []
        for start in range(0, len(images), size):
            batch = images[start : start + size]
            pixels = torch.stack(batch + batch[-1:] * (size - len(batch))).to(self._device)
            output = self._network(pixel_values=pixels)
            pooled = output.get("pooler_output") if self._has_pooler else None
            vector = output.last_hidden_state[:, 0] if pooled is None else pooled.flatten(1)
            vectors.append(vector[: len(batch)].cpu())
        return torch.cat(vectors)


def read_image(item: Any, side: int = 512) -> Image.Image:
    """Return an image as a person sees it: upright, in RGB, and on white where it is transparent.

    Args:
        side: A large JPEG is decoded at a smaller size, with no side below this.
    """
    try:
        if not isinstance(item, str | os.PathLike):
            return _as_seen(item if isinstance(item, Image.Image) else _of_pixels(item))
        with _opened(item) as file, warnings.catch_warnings(action="ignore"):
            image = Image.open(file, formats=_FORMATS)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image.draft(None, (side, side))
            return _as_seen(image)
    except Image.DecompressionBombError:
        raise UnreadableError(f"it has more than {MAX_PIXELS:,} pixels") from None
    except Image.UnidentifiedImageError:
        raise UnreadableError(f"it is not an image in any of {', '.join(_FORMATS)}") from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds on a damaged file
        raise UnreadableError(getattr(error, "strerror", None) or str(error)) from error


def _opened(name: Any) -> Any:
    path = Path(name).expanduser()
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UnreadableError(f"it is larger than {MAX_FILE_BYTES // 2**20} MB")
    if not path.is_file():  # a pipe would never end
        raise UnreadableError("it is not a plain file")
    return path.open("rb")


def _as_seen(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if max(image.size) > _MOST_OBLONG * min(image.size):
        image = image.resize([min(n, _MOST_OBLONG * min(image.size)) for n in image.size])
    if image.mode[0] in "IF":  # more than 8 bits of grey, which Pillow would clip at 255
        grey = np.nan_to_num(np.asarray(image, np.float32)).clip(0)
        image = Image.fromarray((grey * (255 / (grey.max() or 1))).round().astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def _of_pixels(item: Any) -> Image.Image:
    """Take [height, width] with 1, 3 or 4 channels first or last, in bytes or from 0 to 1."""
    pixels = np.asarray(item.detach().cpu() if isinstance(item, Tensor) else item)
    if pixels.ndim == 3 and pixels.shape[0] in (1, 3, 4):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim != 2 and (pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4)):
        raise UnreadableError(f"its shape, {list(item.shape)}, is not that of an image")
    if pixels.dtype != np.uint8:
        if not ((pixels >= 0) & (pixels <= 1)).all():
            raise UnreadableError("its pixels are neither bytes nor numbers from 0 to 1")
        pixels = (pixels * 255.0).round().astype(np.uint8)
    return Image.fromarray(pixels[:, :, 0] if pixels.shape[2:] == (1,) else pixels)
