"""The form of DriftSampler: experts that learn from the same labels, and their blend.

An expert is RLS on rows of unit length, with no penalty for a margin beyond its label. After each
label its P moves a little toward the prior, so it forgets, and P stays bounded however long some
direction goes unseen. ``weights`` holds the blend, which predicts and asks.
"""

from collections import namedtuple
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torchbudget.engines.engine import Engine
from torchbudget.engines.sampler import ENGINES, Record, Settings, State, Variant, forms, reference

FORGETTING = (0.04, 0.008, 0.0016, 0.0)
N_EXPERTS = len(FORGETTING)
PRIOR = 5.0  # P starts at this multiple of I
DISCOUNT = 0.95  # of an expert's loss, at each label
SHARPNESS = 1.75  # an expert's share is in proportion to exp(-SHARPNESS·loss)
# An expert with less than this share moves toward the blend, to be of use when the target rests.
LAGGING, CATCH_UP = 0.02, 0.1

DriftState: Any = namedtuple(  # type: ignore[misc]
    "DriftState",
    [
        *State._fields,
        "expert_weights",  # [runs, experts, heads, features]
        "expert_inverse",  # [runs, experts, features, features]
        "expert_loss",  # [runs, experts]
    ],
)


def _look(x: Tensor, settings: Settings, state: Any, variant: Variant) -> forms.Look:
    look = forms.first_order(x, settings, state, variant)

    def store(storing: Tensor, steps: Tensor) -> None:
        unit = x / look.norm.sqrt().where(look.norm > 0, 1)[:, None]
        y = (look.margins + steps).sign()[:, None]
        margins = torch.einsum("rehd,rd->reh", state.expert_weights, unit)
        errors = (y - margins) * (y * margins <= 1)
        loss = DISCOUNT * state.expert_loss + errors.square().sum(2) / min(y.shape[2], 2)
        gain = torch.einsum("reij,rj->rei", state.expert_inverse, unit)
        spread = 1 + torch.einsum("rei,ri->re", gain, unit)[:, :, None, None]
        weights = state.expert_weights + errors[..., None] * gain[:, :, None] / spread
        inverse = state.expert_inverse - gain[..., None] * gain[:, :, None] / spread
        prior = torch.diag(x.new_full(x.shape[1:], PRIOR))
        inverse = inverse.lerp(prior, x.new_tensor(FORGETTING)[:, None, None])
        shares = (-SHARPNESS * loss).softmax(1)[:, :, None, None]
        blend = (shares * weights).sum(1)
        weights = weights + CATCH_UP * (blend[:, None] - weights) * (shares < LAGGING)
        olds = state.weights, state.expert_weights, state.expert_inverse, state.expert_loss
        for old, new in zip(olds, (blend, weights, inverse, loss), strict=True):
            old.copy_(new.where(storing.view(-1, *[1] * (new.dim() - 1)), old))

    return look._replace(store=store)


advance = partial(reference.advance, _look)

ENGINES["drift"] = Engine(
    "drift_steps",
    (Settings, DriftState, Record, Variant),
    {"reference": "sampler.drift:advance", "cpu": "sampler.cpu_drift:advance"},
)
