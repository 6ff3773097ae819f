"""A module whose state is always that of complete steps, whoever copies, moves or loads it."""

import copy
import threading
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from torchbudget.core import devices, saving
from torchbudget.core.guard import Uninterrupted


class WholeModule(nn.Module):
    """Kernels change the buffers in place, with the GIL released, through views of their memory.

    So whatever reads the state holds ``_lock``, and whatever changes it is also ``Uninterrupted``.
    """

    # Buffers whose shape follows the data, and so is taken from a loaded state. A class adds to
    # those that its bases name.
    _resizable: ClassVar[tuple[str, ...]] = ()

    _like: Tensor  # has no elements: the device, and the type of predictions
    _lock: Any  # a lock that its holder may take again
    _prepared: dict[Any, Any]  # views of the buffers and the like; read it through `_views`
    _is_strict = True
    _is_placed: bool  # its device was chosen, by the caller or by its rows

    def __init__(self, dtype: torch.dtype, device: devices.Device) -> None:
        super().__init__()
        self.__dict__.update(_transient())
        like = torch.empty(0, dtype=dtype, device=devices.device_for(device))
        self.register_buffer("_like", like, persistent=False)
        self._is_placed = device is not None

    @property
    def device(self) -> torch.device:
        return self._like.device

    @property
    def dtype(self) -> torch.dtype:
        return self._like.dtype

    def to(self, *given: Any, **named: Any) -> Self:
        for place in (*given, *named.values()):
            if isinstance(place, str | torch.device):
                devices.refuse_unusable(place)
                self._is_placed = True
        return super().to(*given, **named)

    def cpu(self) -> Self:
        return self.to("cpu")

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        """Take all of a state, or raise and change nothing."""
        with self._lock:
            try:
                self._is_strict = strict  # torch does not pass it on
                return super().load_state_dict(state_dict, strict, assign)
            finally:
                self._is_strict = True

    # What a subclass provides.

    def _identity(self) -> saving.Identity:
        raise NotImplementedError

    def _state(self) -> dict[str, Tensor]:
        """Return what is saved, not copied. A subclass may add tensors that are no buffers."""
        hidden = self._non_persistent_buffers_set
        return {n: b for n, b in self._buffers.items() if b is not None and n not in hidden}

    def _migrated(self, state: dict[str, Tensor], version: int) -> dict[str, Tensor]:
        """Return a state of this or an earlier version of the learner, in today's keys."""
        return state

    def _check_identity(self, identity: saving.Identity) -> None:
        """Raise StateError for a header that names this learner, but that it cannot take."""

    def _check_state(self, state: dict[str, Tensor]) -> None:
        """Raise StateError for what shapes do not show: the resizable parts, and any index."""

    def _loaded(self, state: dict[str, Tensor], identity: saving.Identity) -> None:
        """Take in what is not a buffer. This must not fail."""

    def _state_changed(self) -> None:
        """Drop whatever was derived from the state."""

    def _moved(self) -> None:
        """Bring to ``device``, or drop, every tensor held outside the buffers and ``_prepared``."""

    # What a subclass uses.

    @classmethod
    def _declared(cls, kind: str) -> set[str]:
        return {name for base in cls.__mro__ for name in vars(base).get(kind, ())}

    def _own_mode(self) -> torch.inference_mode:
        """A tensor made under a caller's inference mode could not be updated after it ends."""
        return torch.inference_mode(self._like.is_inference())

    def _views(self) -> dict[Any, Any]:
        """Return ``_prepared``, emptied if a buffer has moved, as it does when it is shared."""
        addresses = [*map(Tensor.data_ptr, self._buffers.values())]  # type: ignore[arg-type]
        if self._prepared.get("addresses") != addresses:
            self._prepared.clear()
            self._prepared["addresses"] = addresses
        return self._prepared

    # Behaving as a module.

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        with self._lock, Uninterrupted():
            # `.float()` and `.half()` set the type of predictions, and must not round the state.
            like, moved = fn(self._like), {}
            devices.refuse_unusable(like.device)
            for name, buffer in self.named_buffers(recurse=False, remove_duplicate=False):
                keeps_type = fn(buffer.new_empty(0)).dtype == buffer.dtype
                moved[name] = fn(buffer) if keeps_type else buffer.to(like.device)
            self._is_placed |= like.device != self.device
            self._buffers.update(moved, _like=like)  # only now, lest a full device take half
            self._prepared.clear()
            self._moved()
        return self

    def _attributes(self) -> dict[str, Any]:
        return {k: v for k, v in super().__getstate__().items() if k not in ("_lock", "_prepared")}

    def __getstate__(self) -> dict[str, Any]:
        # Copies, since multiprocessing would share the buffers with the other process.
        with self._lock, self._own_mode():
            return copy.deepcopy(self._attributes())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | _transient())

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo[id(self)] = other = type(self).__new__(type(self))
        with self._lock, self._own_mode():
            other.__setstate__(copy.deepcopy(self._attributes(), memo))
        return other

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        with self._lock:
            state = {
                name: part if keep_vars else part.clone() for name, part in self._state().items()
            }
            state |= saving.header(self._identity())
        destination.update({prefix + name: part for name, part in state.items()})

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *report: Any) -> None:
        for hook in self._load_state_dict_pre_hooks.values():
            hook(state_dict, prefix, *report)
        _, _, missing, unexpected, _ = report
        state = {k.removeprefix(prefix): v for k, v in state_dict.items() if k.startswith(prefix)}
        with self._lock, self._own_mode(), torch.no_grad():
            own = self._state()
            if not state:
                missing.extend(prefix + name for name in own)
                return
            identity = saving.take_identity(state, self._identity())
            state = self._migrated(state, identity.version)
            if self._is_strict:
                saving.check_keys(state, own)
            missing.extend(prefix + name for name in own if name not in state)
            unexpected.extend(prefix + name for name in state if name not in own)
            self._take({name: state.get(name, part) for name, part in own.items()}, identity)

    def _take(self, state: dict[str, Tensor], identity: saving.Identity) -> None:
        buffers: dict[str, Any] = {n: b for n, b in self._buffers.items() if n in state}
        resized = buffers.keys() & self._declared("_resizable")
        shapes = {n: [None] * b.dim() if n in resized else b.shape for n, b in buffers.items()}
        saving.check_shapes(state, shapes)
        state |= {name: state[name].to(buffer.dtype) for name, buffer in buffers.items()}
        self._check_identity(identity)
        self._check_state(state)
        buffers |= {name: buffers[name].new_empty(state[name].shape) for name in resized}
        with Uninterrupted():
            for name, buffer in buffers.items():
                self._buffers[name] = buffer.copy_(state[name])
            self._loaded(state, identity)
            self._prepared.clear()
            self._state_changed()


def _transient() -> dict[str, Any]:
    return {"_lock": threading.RLock(), "_prepared": {}}
