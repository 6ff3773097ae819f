"""Files that know their own types: Parquet and NPZ."""

import io
import math
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchbudget.data.disk import COMPRESSED, check_room, opened
from torchbudget.data.files.reading import ReadingKeys, listed, plain, quoted
from torchbudget.data.files.table import Table
from torchbudget.data.source import DataError

_NPZ_START = b"PK"


def read_parquet(path: Path) -> Table:
    import pandas as pd

    with opened(path) as file:
        frame = pd.read_parquet(_seekable(file, path), dtype_backend="pyarrow")
    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    names, columns = [], []
    for name, series in frame.items():
        column = pa.chunked_array([pa.array(series)])
        names.append(str(name).strip())
        columns.append(_typed(column))
    return Table(path, names, columns)


def read_npz(path: Path, keys: ReadingKeys) -> list[Table]:
    """Return the training table and, where arrays have names that end in _test, the test table."""
    with opened(path) as file:
        source = _seekable(file, path)
        if source.read(len(_NPZ_START)) != _NPZ_START:
            raise DataError(f"{path} is not an NPZ archive. Write one with numpy.savez.")
        source.seek(0)
        with np.load(source, allow_pickle=False) as archive:
            n_bytes = sum(member.file_size for member in archive.zip.infolist())
            check_room(2 * n_bytes, path, "Use a part of the file.")
            arrays = {name: _array(archive, name, path) for name in archive.files}
    train = {n.removesuffix("_train"): a for n, a in arrays.items() if not n.endswith("_test")}
    test = {n.removesuffix("_test"): a for n, a in arrays.items() if n.endswith("_test")}
    return [_npz_table(path, part, keys) for part in ([train, test] if test else [train])]


def _seekable(file: IO[bytes], path: Path) -> IO[bytes]:
    return io.BytesIO(file.read()) if path.suffix.lower() in COMPRESSED else file


def _array(archive: Any, name: str, path: Path) -> np.ndarray:
    try:
        return np.asarray(archive[name])
    except ValueError as error:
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
        flat = np.ascontiguousarray(flat, np.float64 if array.dtype.kind in "biuf" else None)
        names += [name] if len(flat) == 1 else [f"{name}[{i}]" for i in range(len(flat))]
        columns += [_typed(pa.chunked_array([pa.array(column)])) for column in flat]
    unused = [name for name in arrays if name not in used]
    notes = (f"These arrays were not used: {listed(unused)}.",) if unused else ()
    return Table(path, names, columns, notes=notes)


def _typed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return numbers as float64 and words as strings. Other types stay, to be refused later."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _typed(column.cast(kind.value_type))
    is_number = (
        pa.types.is_integer,
        pa.types.is_floating,
        pa.types.is_decimal,
        pa.types.is_boolean,
    )
    if any(test(kind) for test in is_number):
        return column.cast(pa.float64(), safe=False)
    try:
        return pc.utf8_trim_whitespace(column.cast(pa.large_string()))
    except pa.ArrowException:
        return column
