"""Files that know their own types: Parquet and NPZ."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from torchbudget.data.disk import blaming, check_room, opened_seekable
from torchbudget.data.reading.options import ReadingKeys, listed, plain, quoted
from torchbudget.data.reading.table import Table, from_frame, typed
from torchbudget.data.source import DataError

_NPZ_START = b"PK"


def read_parquet(path: Path) -> Table:
    import pandas as pd

    with opened_seekable(path) as file, blaming(path, ValueError, pa.ArrowException):
        frame = pd.read_parquet(file, dtype_backend="pyarrow")
    return from_frame(frame, path)


def read_npz(path: Path, keys: ReadingKeys) -> list[Table]:
    """Return the training table and, where arrays have names that end in _test, the test table."""
    with opened_seekable(path) as source:
        if source.read(len(_NPZ_START)) != _NPZ_START:
            raise DataError(f"{path} is not an NPZ archive. Write one with numpy.savez.")
        source.seek(0)
        with blaming(path, ValueError):
            archive = np.load(source, allow_pickle=False)
        with archive:
            n_bytes = sum(member.file_size for member in archive.zip.infolist())
            check_room(2 * n_bytes, path, "Use a part of the file.")
            arrays = {name: _array(archive, name, path) for name in archive.files}
    train = {n.removesuffix("_train"): a for n, a in arrays.items() if not n.endswith("_test")}
    test = {n.removesuffix("_test"): a for n, a in arrays.items() if n.endswith("_test")}
    return [_npz_table(path, part, keys) for part in ([train, test] if test else [train])]


def _array(archive: Any, name: str, path: Path) -> np.ndarray:
    try:
        return np.asarray(archive[name])
    except (ValueError, RuntimeError) as error:
        raise DataError(
            f"{path}: the array {quoted(name)} cannot be read ({error}). Pickled objects are "
            "never loaded: save it as numbers, or as text with .astype(str)."
        ) from error


def _npz_table(path: Path, arrays: dict[str, np.ndarray], keys: ReadingKeys) -> Table:
    # Beside an array called x, others are ids and the like, not features.
    wanted = {"x", plain(str("y" if keys.target is None else keys.target)).removesuffix("_train")}
    has_x = any(plain(name) == "x" and array.ndim > 1 for name, array in arrays.items())
    used = {n: a for n, a in arrays.items() if a.ndim and (plain(n) in wanted or not has_x)}
    if has_x and len(used) == 1 and not isinstance(keys.target, str):
        used |= {name: array for name, array in arrays.items() if plain(name) == "y"}
    if len({len(array) for array in used.values()}) > 1:
        shapes = ", ".join(f"{quoted(name)} {list(array.shape)}" for name, array in used.items())
        raise DataError(f"{path}: the arrays differ in their number of rows: {shapes}.")
    names, columns = [], []
    for name, array in used.items():
        if array.dtype.kind not in "biufUS":
            raise DataError(
                f"{path}: {quoted(name)} holds {array.dtype}, not real numbers or text."
            )
        check_room(16 * array.size, path, "Use a part of the file.")
        flat = array.reshape(len(array), math.prod(array.shape[1:])).T
        flat = np.ascontiguousarray(flat, flat.dtype.newbyteorder("="))
        flat = flat.astype(np.float64, copy=False) if flat.dtype.kind == "f" else flat
        names += [name] if len(flat) == 1 else [f"{name}[{i}]" for i in range(len(flat))]
        columns += [typed(pa.array(column)) for column in flat]
    unused = [name for name in arrays if name not in used]
    notes = (f"These arrays were not used: {listed(unused)}.",) if unused else ()
    return Table(path, names, columns, notes=notes)
