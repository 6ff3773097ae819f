"""How classes are written: ±1, 0/1, booleans, numbers or text. Importing this needs no torch."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from torchbudget.core.errors import SettingError, UsageError

if TYPE_CHECKING:
    from torch import Tensor

MAX_CLASSES = 4096

Label: TypeAlias = bool | int | float | str


class Coding(NamedTuple):
    """The classes, in the order of ``predict_proba``. Inside the library each is its place here.

    A stream shows its coding only with its first negative label. Until then the coding is open:
    it may yet turn out to be any of ±1, 0/1 and booleans.
    """

    classes: tuple[Label, ...]
    is_open: bool = False

    @classmethod
    def numbered(cls, n_classes: int) -> Coding:
        """Return the coding of labels still to come: 0 to n − 1, or for two classes any pair."""
        return cls(tuple(range(n_classes)), is_open=n_classes == 2)

    @classmethod
    def of(cls, y: Any, name: str = "y") -> Coding:
        """Return the coding of these labels, sorted. One of a pair stands for both."""
        found = distinct(y)
        if len(found) > MAX_CLASSES:
            raise UsageError(f"{name} holds {len(found):,} classes; the most is {MAX_CLASSES:,}.")
        if len({isinstance(label, str) for label in found}) > 1:
            raise UsageError(f"{name} mixes text and numbers: {_shown(found)}.")
        pair = cls.numbered(2).seeing(found)
        return cls(pair.classes if pair else tuple(sorted(found)))

    def seeing(self, labels: Sequence[Any]) -> Coding | None:
        """Return the coding once these labels have come too, or None if it cannot hold them."""
        coding = self
        if self.is_open and len(labels):
            if all(isinstance(label, bool) for label in labels):
                coding = Coding((False, True))
            elif 0 in labels or -1 in labels:
                coding = Coding((0, 1) if 0 in labels else (-1, 1))
        return coding if set(labels).issubset(coding.classes) else None

    def meeting(self, y: Any, name: str = "y") -> Coding:
        """As ``seeing``, for labels of any shape. It raises, naming those that are no class."""
        found = distinct(y)
        if (coding := self.seeing(found)) is None:
            raise self.refusal(found, name)
        return coding

    def refusal(self, found: Sequence[Any], name: str = "y") -> UsageError:
        if self.is_open:
            wanted = "-1 and +1, 0 and 1, or booleans"
        else:
            known = set(self.classes)
            found = [label for label in found if label not in known]
            is_range = len(known) > 2 and self.classes == tuple(range(len(known)))
            wanted = f"0 to {len(known) - 1}" if is_range else _shown(self.classes)
            wanted += " (as before)" * (len(known) == 2)
        return UsageError(f"labels must be {wanted}, but {name} holds {_shown(found)}.")

    def encode(self, y: Any, name: str = "y") -> Tensor:
        """Return each label's place, as float64 on y's device, with NaN where it is missing."""
        import torch

        if isinstance(y, torch.Tensor) and not isinstance(self.classes[0], str):
            y = y.detach().double().contiguous()
            known, place = y.new_tensor(self.classes).sort()
            nearest = torch.searchsorted(known, y).clamp_max(len(known) - 1)
            if ((known[nearest] != y) & ~y.isnan()).any():
                raise self.refusal(distinct(y), name)
            return place[nearest].double().where(~y.isnan(), torch.nan)
        places: dict[Any, float] = {label: place for place, label in enumerate(self.classes)}
        cells = _cells(y)
        try:
            numbers = [math.nan if _is_missing(cell) else places[cell] for cell in cells.flat]
        except KeyError:
            raise self.refusal(distinct(y), name) from None
        return torch.tensor(numbers, dtype=torch.float64, device="cpu").view(cells.shape)

    def decode(self, places: Tensor) -> Any:
        """Return the classes at these places: a tensor beside them, or for text a NumPy array."""
        import torch

        if isinstance(self.classes[0], str):
            return np.array(self.classes)[places.cpu().long().numpy()]
        has_fractions = any(isinstance(label, float) for label in self.classes)
        dtype = torch.float64 if has_fractions else None
        return torch.tensor(self.classes, dtype=dtype, device=places.device)[places.long()]


SIGNS = Coding((-1, 1), is_open=True)


def check_count(n_classes: Any) -> int:
    if not isinstance(n_classes, Integral) or not 2 <= int(n_classes) <= MAX_CLASSES:
        reason = f"must be a whole number from 2 to {MAX_CLASSES:,}."
        raise SettingError("n_classes", n_classes, reason)
    return int(n_classes)


def distinct(y: Any) -> list[Label]:
    """Return the different labels in y as plain values, less the missing. 1.0 becomes 1."""
    if hasattr(y, "is_floating_point"):  # a tensor
        cells: Iterable[Any] = pair_in(y) or y[y == y].detach().unique().tolist()
    elif isinstance(y, np.ndarray) and y.dtype.kind in "biufU" and not np.ma.is_masked(y):
        cells = np.unique(y).tolist()
    else:
        cells = _cells(y).flat
    return [plain(cell) for cell in dict.fromkeys(cells) if not _is_missing(cell)]


def pair_in(y: Tensor) -> list[Any] | None:
    """Return the values in y, without sorting it, or None if there are over two or a NaN."""
    import torch

    if not y.numel():
        return []
    low, high = y.aminmax()
    is_pair = ((y == low) | (y == high)).all()
    *ends, is_so = torch.stack([low, high, is_pair.to(y.dtype)]).tolist()
    return list(dict.fromkeys(ends)) if is_so else None


def plain(label: Any) -> Label:
    """Return one label as a Python value, which JSON can hold."""
    label = label.item() if hasattr(label, "item") else label
    if not isinstance(label, Real | str):
        raise UsageError(f"a label is a number, a boolean or text, which {label!r} is not.")
    is_whole = isinstance(label, float) and label.is_integer() and abs(label) < 2**53
    return int(label) if is_whole else label  # type: ignore[return-value, arg-type]


def _cells(y: Any) -> np.ndarray:
    if hasattr(y, "iloc"):
        return y.astype(object).where(y.notna(), None).to_numpy()
    if isinstance(y, list | tuple):
        y = [item.tolist() if hasattr(item, "tolist") else item for item in y]
    return np.array(y.tolist() if hasattr(y, "tolist") else y, dtype=object)


def _is_missing(cell: Any) -> bool:
    return cell is None or (isinstance(cell, float | np.floating) and math.isnan(cell))


def _shown(labels: Sequence[Any]) -> str:
    words = [f"{label:.6g}" if isinstance(label, float) else repr(label) for label in labels[:5]]
    return ", ".join(words) + ", ..." * (len(labels) > 5)
