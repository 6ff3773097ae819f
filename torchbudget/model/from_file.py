"""Build the model that a file holds, in any format."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from torchbudget.core.calibration import Confidence
from torchbudget.core.errors import UsageError
from torchbudget.core.files import Bundle
from torchbudget.data.preparing.preparation import Preparation
from torchbudget.model import file
from torchbudget.model.margins import Bent, Linear, Radial
from torchbudget.model.model import MarginModel, Model, Origin
from torchbudget.model.pooled import Grouped, WholePool

_MARGINS: dict[str, Any] = {f.kind: f for f in (Linear, Bent, Radial, Grouped, WholePool)}


def model_of_file(path: Path, encoder: str | None) -> Model:
    header, arrays = file.read(path)
    preparation = Preparation.from_bundle(Bundle(header["preparation"], arrays))
    if encoder:
        from torchbudget.data.encoders import Encoder

        if not preparation.encoder:
            raise UsageError(f"{path} learnt with no encoder, so it cannot take {encoder}.")
        record = Encoder.recorded(preparation.encoder, encoder).record()
        preparation = replace(preparation, encoder=record)
    about = preparation, tuple(header["class_names"]), Origin(header["run"], header["description"])
    if header["margins"] == "predictor":
        from torchbudget.model.acquiring import AcquiringModel  # which imports the learners

        return AcquiringModel.from_arrays(*about, arrays)
    own = {k.removeprefix("margins."): a for k, a in arrays.items() if k.startswith("margins.")}
    numbers = header.get("confidence")  # format 1 has none
    confidence = numbers and Confidence(*torch.tensor(numbers, dtype=torch.float64)[:, None])
    return MarginModel(*about, _MARGINS[header["margins"]](**own), confidence)
