"""Embed many items: each different one once, and none that the cache holds."""

import os
import uuid
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from torchbudget.core import cache, memory
from torchbudget.core.files import Bundle
from torchbudget.data.encoders.encoder import Encoder
from torchbudget.data.encoders.images import ImageNetwork, UnreadableError
from torchbudget.data.encoders.texts import TextNetwork
from torchbudget.data.source import DataError

_RECIPE = 1  # rises when a release changes the vector of an item

Network = type[TextNetwork] | type[ImageNetwork]


class Embedded(NamedTuple):
    vectors: Tensor  # [items, width], float32 on the CPU; zeros for an unreadable image
    unreadable: dict[int, str]  # the cause for each such image, by its place


def embed(
    items: Iterable[Any],
    encoder: str | os.PathLike[str] | Encoder,
    *,
    device: torch.device | str | None = None,
    progress: bool = True,
) -> Tensor:
    """Return a pretrained encoder's vector for each text or image, [items, width].

    Vectors are cached as they are made, so a second call, or one after a kill, does only the rest.

    Args:
        items: Texts; or images, as paths, PIL images or arrays of pixels.
        encoder: A folder, or a name on the Hugging Face hub, which may end in ``@revision``.
        device: Where to work and to put the vectors. By default the work is on a card if there
            is one, and the vectors are on the CPU.
    """
    if isinstance(items, str | bytes | os.PathLike) or hasattr(items, "columns"):
        raise DataError(f"embed takes a list of texts or images, not one {type(items).__name__}.")
    items = list(items)
    vectors, unreadable = embed_readable(items, Encoder.named(encoder), device, progress)
    if unreadable:
        raise DataError(_about(unreadable, items))
    return vectors.to(device or "cpu")


def embed_readable(
    items: list[Any],
    encoder: Encoder,
    device: torch.device | str | None = None,
    progress: bool = True,
) -> Embedded:
    """As ``embed``, but go past images that cannot be read, unless all are such."""
    if not items:
        raise DataError("there is nothing to embed.")
    device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    kind: Network = ImageNetwork if encoder.takes_images else TextNetwork
    items, unreadable = kind.checked(items, encoder), {}
    places: dict[bytes, list[int]] = {}
    for place, item in enumerate(items):
        try:
            places.setdefault(kind.digest(item), []).append(place)
        except UnreadableError as error:
            unreadable[place] = str(error)

    shelf = f"vectors-{encoder.digest}-{device.type}-{_RECIPE}"
    vectors = None

    def fill(digests: np.ndarray, found: np.ndarray) -> None:
        nonlocal vectors
        if vectors is None:
            what = f"the vectors of {len(items):,} items"
            memory.require(4 * len(items) * found.shape[1], torch.device("cpu"), what)
            vectors = np.zeros((len(items), found.shape[1]), np.float32)
        for digest, vector in zip(digests, found, strict=True):
            vectors[places.pop(digest.tobytes(), [])] = vector

    for name in cache.names(shelf):
        listed = cache.peek(name, "digests") if places else None
        is_wanted = listed is not None and any(row.tobytes() in places for row in listed)
        if is_wanted and (stored := cache.read(name)):
            fill(stored.arrays["digests"], stored.arrays["vectors"])
    left = {digest: items[copies[0]] for digest, copies in places.items()}
    causes: dict[bytes, str] = {}
    for digests, made in _computed(kind, encoder, device, left, causes, progress):
        arrays = {"digests": digests, "vectors": made}
        cache.write(f"{shelf}-{uuid.uuid4().hex}", Bundle({}, arrays))
        fill(digests, made)
    unreadable |= {place: cause for digest, cause in causes.items() for place in places[digest]}
    if vectors is None:
        raise DataError(f"{encoder.name} encodes images, but {_about(unreadable, items)}")
    return Embedded(torch.from_numpy(vectors), dict(sorted(unreadable.items())))


def _computed(
    kind: Network,
    encoder: Encoder,
    device: torch.device,
    items: dict[bytes, Any],
    causes: dict[bytes, str],
    progress: bool,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield digests and their vectors, a few seconds' work at a time. Faults go in ``causes``."""
    if not items:
        return
    with torch.inference_mode(False), torch.device("cpu"):
        network: Any = kind(encoder, device)
    with tqdm(total=len(items), desc="Embedding", delay=2, disable=not progress) as bar:
        for digests in network.in_parts(items):
            ready = {}
            for digest in digests:
                try:
                    ready[digest] = network.prepared(items[digest])
                except UnreadableError as error:
                    causes[digest] = str(error)
            if ready:
                no_autocast = torch.autocast(device.type, enabled=False)
                with torch.no_grad(), no_autocast, torch.device("cpu"):
                    vectors = network(list(ready.values())).float().numpy()
                yield np.frombuffer(b"".join(ready), np.uint8).reshape(len(ready), -1), vectors
            bar.update(len(digests))


def _about(unreadable: dict[int, str], items: list[Any]) -> str:
    place = min(unreadable)
    is_path = isinstance(items[place], str | os.PathLike)
    name = f"{os.fspath(items[place])!r:.200}" if is_path else f"item {place}"
    others = f" Nor can {len(unreadable) - 1:,} more." * (len(unreadable) > 1)
    return f"{name} cannot be read: {unreadable[place].rstrip('.')}.{others}"
