"""What the numba kernels share: compiling, NumPy views, threads and random words."""

import functools
import gc
import hashlib
import sys
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numba
import numpy as np
import torch
from numba import uint32, uint64
from numba.core import event
from numba.extending import is_jitted
from torch import Tensor

from torchbudget.core.guard import interruptible
from torchbudget.core.philox import KEY_STEPS, LOW_HALF, MULTIPLIERS, ROUNDS
from torchbudget.engines.block import Block
from torchbudget.engines.linking import Entry, linked

Array: TypeAlias = Any  # a NumPy array inside a kernel
Parts: TypeAlias = Any  # a named tuple of such arrays

_TASKS_PER_THREAD = 8
_RUNS_WORTH_SHARING_ROWS = 16
_STEPS_WORTH_THREADS = 256
_SHARED_SOURCES = ("host.py", "dense.py", "simd.py", "linking.py", "../core/philox.py")
_NO_CACHE = (
    "torchbudget cannot store its compiled kernels, so each process compiles them again. "
    "Set NUMBA_CACHE_DIR to a folder that can be written."
)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile an entry point, which releases the GIL and is cached on disk."""
    # numba's cache misses edits to callees in other files, so the name carries their digest.
    engines, own = Path(__file__).parent, Path(function.__code__.co_filename).parent
    sources = [engines / name for name in _SHARED_SOURCES] + sorted(own.glob("*.py"))
    callees = b"".join(path.read_bytes() for path in sources if not path.name.startswith("gpu"))
    function.__qualname__ += f"_{hashlib.sha256(callees).hexdigest()[:12]}"
    compiled = numba.njit(nogil=True, error_model="numpy", pipeline_class=Entry)(function)
    try:
        compiled.enable_caching()
    except RuntimeError:  # neither the package's folder nor the home folder can be written
        warnings.warn(_NO_CACHE, stacklevel=1)
    return compiled


def _compiled(function: Any, arguments: tuple[Any, ...]) -> Any:
    """Return the code for these arguments. Ctrl-C may stop its compilation, which is announced."""
    announcer = _Announcer(function.py_func.__module__.removeprefix("torchbudget.engines."))
    was_collecting = gc.isenabled()
    gc.disable()  # each pass over torch's objects would cost numba a third of a second
    try:
        with interruptible(), event.install_listener("numba:compile", announcer):
            return function.compile(tuple(map(numba.typeof, arguments)))
    finally:
        if was_collecting:
            gc.enable()


class _Announcer(event.Listener):
    def __init__(self, name: str) -> None:
        self._name = name

    def on_start(self, _: Any) -> None:
        if name := self._name:
            print(f"torchbudget: compiling {name} for this machine, once ...", file=sys.stderr)
        self._name = ""

    def on_end(self, _: Any) -> None:
        pass


allocating: Any = linked()
# Helpers of kernels cannot allocate: that spares them an atomic reference count on every array.
helper: Any = linked(_nrt=False)
inlined: Any = linked(_nrt=False, forceinline=True)
# Pasted in before typing, so that a large function used once is not also compiled on its own.
pasted: Any = numba.njit(inline="always", error_model="numpy")


class HostBlock(NamedTuple):
    """A Block with a field for each precision, so that one compilation serves both."""

    single: Array  # x if it is float32, else no rows
    double: Array  # x if it is float64, else no rows
    row_start: Array
    columns: Array
    values: Array
    y: Array
    order: Array
    stream: Array
    target: Array


def bind(function: Any, block: Block, *parts: Any) -> Callable[[], None]:
    """Return the compiled code itself: numba's dispatch costs more than a step does."""
    arguments = np.arange(len(block.stream)), *_views(block, parts)
    return functools.partial(_compiled(_kernel_for(function, block), arguments), *arguments)


def run_on_threads(function: Any, block: Block, *parts: Any) -> None:
    """Advance every run on torch's number of threads, with the runs of a stream side by side."""
    function, views = _kernel_for(function, block), _views(block, parts)
    runs = np.argsort(views[0].stream, kind="stable")
    if not function.overloads:
        _compiled(function, (runs, *views))
    n_threads = min(torch.get_num_threads(), len(runs))
    if n_threads == 1 or len(runs) * block.n_steps < _STEPS_WORTH_THREADS:
        function(runs, *views)
        return
    # Several tasks a thread even out runs of unlike cost, without parting the runs of a stream.
    n_streams = len(np.unique(views[0].stream))
    n_groups = max(n_streams, len(runs) // _RUNS_WORTH_SHARING_ROWS)
    n_tasks = n_threads * min(max(n_groups // n_threads, 1), _TASKS_PER_THREAD)
    # A pool that outlived the call would hang a forked child.
    with ThreadPoolExecutor(n_threads) as pool:
        list(pool.map(lambda task: function(task, *views), np.array_split(runs, n_tasks)))


def _kernel_for(function: Any, block: Block) -> Any:
    """An engine names a kernel, or a plain function that picks one."""
    return function if is_jitted(function) else function(block)


def _views(block: Block, parts: tuple[Any, ...]) -> list[Any]:
    x, *rest = (tensor.numpy() for tensor in block)
    single, double = (
        x if x.dtype == dtype else np.empty((0, x.shape[1]), dtype)
        for dtype in (np.float32, np.float64)
    )
    return [HostBlock(single, double, *rest)] + [
        part.on_host()
        if hasattr(part, "on_host")
        else type(part)(*(item.numpy() if isinstance(item, Tensor) else item for item in part))
        for part in parts
    ]


@inlined
def cell(block: Parts, row: int, column: int) -> float:
    if len(block.single):
        return np.float64(block.single[uint64(row), uint64(column)])
    return block.double[uint64(row), uint64(column)]


@inlined
def philox(seed: int, step: int, group: int) -> tuple[int, int, int, int]:
    """Return slots 4 * group to 4 * group + 3 of a step, as ``philox.words`` does."""
    half, low = uint64(32), uint64(LOW_HALF)
    key0, key1 = uint64(seed) & low, uint64(seed) >> half
    c0, c1, c2, c3 = uint64(step) & low, uint64(step) >> half, uint64(group) & low, uint64(0)
    for _ in range(ROUNDS):
        first, second = c0 * uint64(MULTIPLIERS[0]), c2 * uint64(MULTIPLIERS[1])
        c0, c1 = ((second >> half) ^ c1 ^ key0) & low, second & low
        c2, c3 = ((first >> half) ^ c3 ^ key1) & low, first & low
        key0, key1 = key0 + uint64(KEY_STEPS[0]), key1 + uint64(KEY_STEPS[1])
    return uint32(c0), uint32(c1), uint32(c2), uint32(c3)


@inlined
def uniform(word: int) -> float:
    return (word + 0.5) * 2.0**-32


@inlined
def below(word: int, bound: int) -> Any:
    return (np.int64(word) * bound) >> 32
