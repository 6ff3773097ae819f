"""The module side of AdaptiveMoments' bend: its buffers, and predictions on bent columns."""

import torch
from torch import Tensor

from torchbudget.attributes.overlap import OverlappingLearner
from torchbudget.core import saving
from torchbudget.core.errors import UsageError
from torchbudget.core.settings import check_switch
from torchbudget.engines.moments import bending

_CELLS_AT_A_TIME = 2**20


class BendingLearner(OverlappingLearner):
    """A learner that is linear in columns which each run may have bent in its own way."""

    bend_centre: Tensor
    bend_curve: Tensor
    compares_sizes: Tensor

    @property
    def scales_itself(self) -> bool:
        return self._options["bend"]

    def bent_coefficients(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the weights and intercepts, then the centres and curves that ``bent`` takes."""
        with self._lock:
            none = self.cost.new_zeros(2, self.n_runs, self.n_features)
            centre, curve = (self.bend_centre, self.bend_curve) if self._options["bend"] else none
            return *self._linear(), centre.clone(), curve.clone()

    def _add_bends(self, bend: bool) -> None:
        self._options["bend"] = check_switch("bend", bend)
        self.register_buffer("compares_sizes", self.diverged | (not bend), persistent=False)
        if bend:
            length = bending.record_length(self.n_features)
            self._add_state("bend_centre", self.n_features)
            self._add_state("bend_curve", self.n_features)
            self._add_state("first_count", dtype=torch.int64)
            self._add_state("first_places", length, 2, dtype=torch.int32)
            self._add_state("first_values", length, 2)

    def _bends_in_play(self) -> bending.Bends | None:
        """Return None if every run is straight for good, so that a kernel can take over."""
        if not self._options["bend"]:
            return None
        bends = self._gather(bending.Bends)
        return None if bending.is_settled(bends) and self._is_linear else bends

    @property
    def _is_linear(self) -> bool:
        return not (self._options["bend"] and self.bend_curve.any())

    def _require_straight(self, what: str) -> None:
        if not self._is_linear:
            raise UsageError(
                f"this learner has bent some long-tailed columns, so it cannot give {what}. "
                "Build it with bend=False."
            )

    def _predict(self, x: Tensor) -> Tensor:
        is_traced = torch.compiler.is_compiling()
        if not self._options["bend"] or (not is_traced and self._is_linear):
            return super()._predict(x)
        weight, bias = self._linear()
        rows = x.to_dense().reshape(-1, 1, self.n_features)
        size = max(_CELLS_AT_A_TIME // self.bend_curve.numel(), 1)
        outputs = [
            torch.einsum(
                "nrd,r...d->nr...", bending.bent(part, self.bend_centre, self.bend_curve), weight
            )
            for part in ([rows] if is_traced else rows.split(size))
        ]
        return (torch.cat(outputs) + bias).reshape(*x.shape[:-1], *bias.shape).to(x.dtype)

    def _check_state(self, state: dict[str, Tensor]) -> None:
        super()._check_state(state)
        if self._options["bend"]:
            saving.check_range(state, "first_count", 0, state["first_values"].shape[1])
            saving.check_range(state, "bend_curve", 0, torch.inf)
            cells = {"first_places": state["first_places"][..., 1]}
            saving.check_range(cells, "first_places", 0, self.n_features - 1)
            if self._n_classes:
                cells = {"first_values": state["first_values"][..., 1]}
                saving.check_range(cells, "first_values", 0, self._n_classes - 1)
