"""Data for the learners: public sets, generated streams and the user's own files."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch

from torchbudget.data.builtin.banking77 import Banking77
from torchbudget.data.builtin.cifar10 import Cifar10
from torchbudget.data.builtin.digits import Digits
from torchbudget.data.builtin.mnist import MNIST
from torchbudget.data.builtin.rcv1 import RCV1
from torchbudget.data.builtin.reuters import Reuters21578
from torchbudget.data.builtin.vision import Torchvision
from torchbudget.data.file import SCALING_NOTE, File
from torchbudget.data.generators.lower_bounds import DenseMean, HiddenAttribute, SparseMean
from torchbudget.data.generators.tsybakov import Tsybakov
from torchbudget.data.keys import checked
from torchbudget.data.source import DataError, Dataset, Generator, Source
from torchbudget.data.split import stream_order

if TYPE_CHECKING:
    from torchbudget.data.encoders import embed

__all__ = ["SOURCES", "DataError", "Dataset", "Generator", "embed", "load"]

SOURCES: dict[str, type[Source]] = {
    "digits": Digits,
    "mnist": MNIST,
    "tsybakov": Tsybakov,
    "hidden-attribute": HiddenAttribute,
    "dense-mean": DenseMean,
    "sparse-mean": SparseMean,
    "reuters21578": Reuters21578,
    "rcv1": RCV1,
    "cifar10": Cifar10,
    "banking77": Banking77,
    "file": File,
    "torchvision": Torchvision,
}


def __getattr__(name: str) -> Any:
    if name != "embed":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from torchbudget.data.encoders import embed

    return embed


def load(
    source: str, seed: int = 0, for_samplers: bool = False, **keys: Any
) -> Dataset | Generator:
    """Return the data that a spec's ``[data]`` table with these keys gives one seed.

    Training rows come in the seed's order, unless ``shuffle`` is false.
    ``for_samplers`` chooses a table's default preparation: for samplers, or for attribute learners.

    >>> load("digits", classes=[3, 5]).class_names
    ('3', '5')
    """
    if source not in SOURCES:
        raise DataError(f"there is no source {source!r}. Choose from {', '.join(SOURCES)}.")
    known = [key for key in SOURCES[source].model_fields if key != "source"]
    if unknown := [key for key in keys if key not in known]:
        raise DataError(f"{source} has no key {unknown[0]!r}. Its keys are {', '.join(known)}.")
    data = checked(SOURCES[source], keys).load(seed, for_samplers=for_samplers)
    if isinstance(data, Dataset) and data.scale_is_unpaid:  # the caller gets every cell
        data = replace(data, notes=(*data.notes, SCALING_NOTE), scale_is_unpaid=False)
    # These two are published well mixed, and pools that were saved on them need that order.
    if isinstance(data, Generator) or not keys.get("shuffle", source not in ("digits", "mnist")):
        return data
    return _shuffled(data, seed) if data.shuffle else data


def _shuffled(data: Dataset, seed: int) -> Dataset:
    order = stream_order(len(data.y), seed)
    if data.x.layout == torch.strided:
        x = torch.from_numpy(data.x.numpy().take(order, 0))
    else:
        x = data.x.to_sparse_coo().index_select(0, torch.from_numpy(order)).to_sparse_csr()
    return replace(data, x=x, y=torch.from_numpy(data.y.numpy().take(order)))
