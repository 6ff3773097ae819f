"""Data for the learners: public sets, generated streams and the user's own files."""

from typing import Any

from torchbudget.data.builtin.digits import Digits
from torchbudget.data.builtin.mnist import MNIST
from torchbudget.data.builtin.rcv1 import RCV1
from torchbudget.data.builtin.reuters import Reuters21578
from torchbudget.data.builtin.vision import Torchvision
from torchbudget.data.file import File
from torchbudget.data.generators.lower_bounds import DenseMean, HiddenAttribute, SparseMean
from torchbudget.data.generators.tsybakov import Tsybakov
from torchbudget.data.keys import checked
from torchbudget.data.source import DataError, Dataset, Generator, Source

__all__ = ["SOURCES", "DataError", "Dataset", "Generator", "load"]

SOURCES: dict[str, type[Source]] = {
    "digits": Digits,
    "mnist": MNIST,
    "tsybakov": Tsybakov,
    "hidden-attribute": HiddenAttribute,
    "dense-mean": DenseMean,
    "sparse-mean": SparseMean,
    "reuters21578": Reuters21578,
    "rcv1": RCV1,
    "file": File,
    "torchvision": Torchvision,
}


def load(
    source: str, seed: int = 0, for_samplers: bool = False, **keys: Any
) -> Dataset | Generator:
    """Return the data that a spec's ``[data]`` table with these keys gives one seed.

    ``for_samplers`` chooses a table's default preparation: for samplers, or for attribute learners.

    >>> load("digits", classes=[3, 5]).class_names
    ('3', '5')
    """
    if source not in SOURCES:
        raise DataError(f"there is no source {source!r}. Choose from {', '.join(SOURCES)}.")
    known = [key for key in SOURCES[source].model_fields if key != "source"]
    if unknown := [key for key in keys if key not in known]:
        raise DataError(f"{source} has no key {unknown[0]!r}. Its keys are {', '.join(known)}.")
    return checked(SOURCES[source], keys).load(seed, for_samplers=for_samplers)
