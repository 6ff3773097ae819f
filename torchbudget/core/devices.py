"""The one rule for where a learner, a pool or a predictor lives."""

from typing import Any, TypeAlias

import torch

from torchbudget.core.settings import SettingError

Device: TypeAlias = torch.device | str | None


def device_for(device: Device, *rows: Any) -> torch.device:
    """Return ``device`` if it is given; else the card that holds the rows; else torch's default.

    ``rows`` may also be models, or anything with no device. A stream learner has no rows when it
    is built, so it applies the rule again to the first that it learns from.
    """
    if device is None:
        cards = (found for item in rows if (found := card_of(item)) is not None)
        device = next(cards, None) or torch.get_default_device()
    refuse_unusable(device)
    return torch.device(device)


def card_of(rows: Any) -> torch.device | None:
    device = getattr(rows, "weight" if isinstance(rows, torch.nn.Linear) else "device", None)
    device = device.device if isinstance(device, torch.Tensor) else device
    return device if isinstance(device, torch.device) and device.type == "cuda" else None


def refuse_unusable(device: torch.device | str) -> None:
    if str(device).partition(":")[0] == "mps":
        reason = "torchbudget learns in float64, which mps does not have. Use 'cpu'."
        raise SettingError("device", str(device), reason)
