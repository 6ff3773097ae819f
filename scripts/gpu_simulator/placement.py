"""CUDA's rules on where a call runs, what it may mix, and where its result lives."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from scripts.gpu_simulator.cards import Cards, dense_parts, tensors_in
from scripts.gpu_simulator.counts import Counting

_CPU_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_FROM_DATA = {"tensor", "as_tensor", "asarray", "new_tensor"}
_INDEXING = {"__getitem__", "__setitem__", "index", "index_put", "index_put_"}
_PLACELESS = {"_parse_to", "device", "_has_compatible_shallow_copy_type", "result_type", "__set__"}
_SHAPED_BY_SECOND = {"view_as", "expand_as", "reshape_as"}


@contextmanager
def _traced_as_on(home: int | None) -> Iterator[None]:
    """``make_fx`` records the host, where a call really runs. Put the card in its graph instead."""
    tracing = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY)
    nodes = tracing.tracer.graph.nodes if tracing and home is not None else ()
    n_before = len(nodes)
    yield
    for node in list(nodes)[n_before:]:
        if "device" in node.kwargs:
            node.update_kwarg("device", torch.device(f"cuda:{home}"))


class Placement(TorchFunctionMode):
    """Sees every call of torch. A place is the number of a card, or None for the host."""

    def __init__(self, cards: Cards, reverses_ties: bool) -> None:
        super().__init__()
        self._cards, self._counts = cards, cards.counts
        self._counting = Counting(cards.counts, reverses_ties)

    def __torch_function__(self, call: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(call, "__name__", "").partition(".")[0], kwargs or {}
        if name in _PLACELESS:
            return call(*args, **kwargs)
        if getattr(call, "namespace", None) == "torchbudget":
            with self:  # our own operators are Python, whose calls are placed one by one
                return call.redispatch(_CPU_KERNEL, *args, **kwargs)
        if name == "__get__":
            return self._attribute(call, args[0])
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._convert(name, *args, **kwargs)
        if kwargs.get("device") is not None:
            return self._make(name, call, args, kwargs)
        given = tensors_in([args[:1] if name in _SHAPED_BY_SECOND else args, *kwargs.values()])
        places = [self._cards.holding(tensor) for tensor in given]
        if all(place is None for place in places):
            return call(*args, **kwargs)
        if name in ("numpy", "__array__", "tolist"):
            return self._read(name, call, args, kwargs)
        if name in _FROM_DATA and not isinstance(args[0], Tensor):
            return self._make(name, call, args, {**kwargs, "device": "cpu"})
        if name == "new_tensor" and not tensors_in(args[1:]):
            self._counts.wait()  # the values are sent from the host
        if name == "copy_":
            self._transfer(args[1], places[1], places[0])
            return self._run(name, call, args, kwargs, places[0])
        if name in _INDEXING:
            return self._index(name, call, args, kwargs)
        writes = name.endswith("_") and not name.endswith("__")
        home = self._common_place(name, given, given[0] if writes else kwargs.get("out"))
        return self._run(name, call, args, kwargs, home)

    def _run(self, name: str, call: Any, args: Any, kwargs: Any, home: int | None) -> Any:
        if home is None:
            return call(*args, **kwargs)
        if name == "one_hot":  # only the CPU's reads the classes back to check them
            self._counts.operations[name] += 1
            result = call(*args, **kwargs)
        else:
            with self._counting, _traced_as_on(home):
                result = call(*args, **kwargs)
        for tensor in tensors_in(result):
            self._cards.place(tensor, home)
        return result

    def _place_named(self, device: Any) -> int | None:
        return self._cards.index(device) if torch.device(device).type == "cuda" else None

    def _common_place(self, name: str, given: list[Tensor], written: Any = None) -> int | None:
        """A host tensor with no dimensions goes anywhere, unless it is the one written to."""
        homes = [(tensor, self._cards.holding(tensor)) for tensor in given]
        places = {home for t, home in homes if home is not None or t.dim() or t is written}
        if len(places) > 1:
            found = " and ".join(sorted("cpu" if p is None else f"cuda:{p}" for p in places))
            raise RuntimeError(f"Expected all tensors on the same device, but {name} got {found}.")
        return places.pop() if places else None

    def _attribute(self, getter: Any, tensor: Tensor) -> Any:
        name, value = getter.__self__.__name__, getter(tensor)
        if name not in ("device", "is_cuda", "is_cpu") or self._cards.holding(tensor) is None:
            return value
        device = torch.device(f"cuda:{self._cards.holding(tensor)}")
        return {"device": device, "is_cuda": True, "is_cpu": False}[name]

    def _transfer(self, tensor: Tensor, source: int | None, home: int | None) -> None:
        n_bytes = sum(part.nbytes for part in dense_parts(tensor))
        if n_bytes and source != home:
            self._counts.wait()
            self._counts.bytes_to_card += n_bytes * (home is not None)
            self._counts.bytes_to_host += n_bytes * (home is None)

    def _read(self, name: str, call: Any, args: Any, kwargs: Any) -> Any:
        if name != "tolist" and not kwargs.get("force"):
            raise TypeError("can't convert a cuda tensor to numpy. Use Tensor.cpu() first.")
        return call(self._convert("cpu", args[0]), *args[1:], **kwargs)

    def _convert(self, name: str, tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        source, copies = self._cards.holding(tensor), kwargs.pop("copy", False)
        if name in ("cpu", "cuda"):
            named = args[0] if args else kwargs.get("device")
            home, dtype, layout = None if name == "cpu" else self._cards.index(named), None, None
        else:
            device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
            if device is not None and device.type == "meta":
                return tensor.to(*args, **kwargs)
            home = source if device is None else self._place_named(device)
            if args and isinstance(args[0], Tensor):
                home = self._cards.holding(args[0])
        options: dict[str, Any] = {
            "dtype": dtype or tensor.dtype,
            "memory_format": layout or torch.preserve_format,
        }
        if home == source:
            return self._run("to", Tensor.to, [tensor], {**options, "copy": copies}, home)
        self._transfer(tensor, source, home)
        with _traced_as_on(home):
            # Even with `copy`, a sparse tensor would share its indices with the result.
            own = tensor if tensor.layout == torch.strided else tensor.clone()
            moved = own.to("cpu", copy=True, **options)
        if home is not None:
            self._cards.place(moved, home)
        return moved

    def _make(self, name: str, call: Any, args: Any, kwargs: Any) -> Any:
        """A call that names its device: a factory, or the conversion of some data."""
        home = self._place_named(kwargs["device"])
        on_host = kwargs if home is None else {**kwargs, "device": "cpu"}
        if name in _FROM_DATA:
            made = call(*args, **on_host)
            if isinstance(args[-1], Tensor) and self._cards.holding(args[-1]) == home:
                return self._run(name, lambda: made, (), {}, home)
            for tensor in tensors_in(args[-1]):
                if made is not tensor:
                    self._transfer(tensor, self._cards.holding(tensor), None)
            return self._convert("to", made, kwargs["device"])
        if name.startswith("sparse_"):
            args = [
                self._convert("to", part, kwargs["device"]) if isinstance(part, Tensor) else part
                for part in args
            ]
        return self._run(name, call, args, on_host, home)

    def _index(self, name: str, call: Any, args: Any, kwargs: Any) -> Any:
        tensor, home = args[0], self._cards.holding(args[0])
        keys = args[1] if isinstance(args[1], tuple) or name.startswith("index") else (args[1],)
        indices = [index for index in tensors_in(keys) if index.dim() or index.dtype == torch.bool]
        lists = [key for key in keys if isinstance(key, list | range)]
        if any(self._cards.holding(index) not in (None, home) for index in indices):
            raise RuntimeError("indices should be on the cpu or on the indexed tensor's device")
        values = tensors_in(args[2:])
        if indices or lists:
            self._common_place(name, [tensor, *values])
        elif values:
            self._transfer(values[0], self._cards.holding(values[0]), home)
        # A mask is counted first, and indices on the host are sent over. Filling needs neither.
        masks = any(index.dtype == torch.bool for index in indices)
        fills = name == "__setitem__" and len(indices) == 1 and not values
        sent = lists or any(self._cards.holding(index) is None for index in indices)
        if home is not None and (sent or (masks and not fills)):
            self._counts.wait()
        return self._run(name, call, args, kwargs, home)
