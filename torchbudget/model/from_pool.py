"""A pool's run as a model to hand on, which needs neither the pool nor its labels."""

import copy
from typing import Any

import torch

from torchbudget.core.calibration import Confidence
from torchbudget.core.errors import UsageError
from torchbudget.data.preparing.preparation import Preparation
from torchbudget.data.preparing.raw_rows import Schema
from torchbudget.data.reading.columns import Column
from torchbudget.model.margins import Linear, Margins
from torchbudget.model.model import MarginModel, Model, Origin
from torchbudget.model.pooled import Grouped
from torchbudget.pool.auto.compact import Compact
from torchbudget.pool.auto.sparse import Sparse
from torchbudget.pool.models import LeastSquares, Logistic


def model_of_pool(
    pool: Any,
    run: int = 0,
    *,
    encoder: str | None = None,
    preparation: Preparation | None = None,
    class_names: tuple[str, ...] | None = None,
) -> Model:
    """Return one run's model. It takes rows like the pool's, or what ``encoder`` made them from.

    Args:
        preparation: What made the pool's rows from raw ones.
        class_names: Default: the pool's classes.
    """
    pool = pool.select(run)
    if class_names is None:
        class_names = tuple(map(str, pool.classes if pool.n_classes else ()))
    n_labels = int(pool.examples_seen)
    origin = Origin({"seed": int(pool.seed)}, f"a pool's model from {n_labels:,} labels")
    preparation = preparation or (_encoded(pool, encoder) if encoder else _as_given(pool))
    return MarginModel(preparation, class_names, origin, *learnt(pool))


def learnt(pool: Any) -> tuple[Margins, Confidence]:
    """Return what a pool of one run has learnt."""
    pool = pool if pool.device.type == "cpu" else copy.deepcopy(pool).cpu()
    kind, fit = pool.bound_model, pool.fitted()
    zero = torch.zeros(1, dtype=torch.float64, device="cpu")
    if isinstance(kind, Logistic):
        return Linear.of(*fit.weights), Confidence(zero + 1, zero, zero + torch.inf)
    if not isinstance(kind, LeastSquares):
        raise UsageError(
            "a model of your own network needs that network's code, which a saved model cannot "
            "hold. Keep the pool with tb.save."
        )
    weights, slope, n_labels = fit.predictor
    compact = Compact.of(kind.described, kind.rows, weights)
    return Grouped.of(compact), Confidence(slope, zero, n_labels)


def _as_given(pool: Any) -> Preparation:
    if not (names := tuple(pool.feature_names or ())):
        return Preparation(pool.n_features, is_sparse=isinstance(pool.bound_model.rows, Sparse))
    columns = tuple(Column(name=name, kind="numbers") for name in names)
    blank = Preparation(len(names), schema=Schema(names, names, "", True), columns=columns)
    rows = pool.bound_model.rows.double().numpy(force=True).copy()
    scaling = blank.scaling.fitted(rows, standardize=False, to_fill=range(len(names)))[0]
    return Preparation(len(names), scaling, blank.schema, columns)


def _encoded(pool: Any, name: str) -> Preparation:
    from torchbudget.data.encoders import Encoder, embed

    encoder = Encoder.named(name)
    probe = torch.zeros(3, 8, 8, device="cpu") if encoder.takes_images else "width"
    if (width := embed([probe], encoder).shape[1]) != pool.n_features:
        raise UsageError(
            f"the pool's rows are not the vectors of {encoder.name}: they have "
            f"{pool.n_features:,} columns, and its vectors {width:,}."
        )
    column = Column(name="text", kind="free_text")
    if encoder.takes_images:
        column = Column(name="path", kind="images")
    schema = Schema((column.name,), (column.name,), "", True)
    return Preparation(0, schema=schema, columns=(column,), encoder=encoder.record())
