"""A predictor's run as a model for raw rows: it pays for cells, and says which it needs next."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from torchbudget.core import saving
from torchbudget.core.errors import UsageError
from torchbudget.core.files import Bundle
from torchbudget.core.prices import PriceList
from torchbudget.data.preparing.preparation import Preparation
from torchbudget.data.reading.options import listed, quoted
from torchbudget.model.model import Model, Origin, Outcome
from torchbudget.prediction import Acquirer, BestSubset, EarlyExit
from torchbudget.prediction.acquirer.table import UnseenCategory
from torchbudget.prediction.filled import Filled

_PREFIX = "predictor."
_LINEAR = {cls.__name__: cls for cls in (BestSubset, EarlyExit)}


class Advice(NamedTuple):
    """Where one example stands."""

    columns: list[str]  # to get next; none once it is time to decide
    price: float  # of those, with any panel's fee
    spent: float  # on what is known
    prediction: Any  # a class's name or a value; None where a linear predictor still lacks cells
    chances: dict[str, float]


class AcquiringModel(Model):
    """``predict`` reads of each row only what the run would pay for. A gap is an empty result."""

    def __init__(
        self,
        preparation: Preparation,
        class_names: tuple[str, ...],
        origin: Origin,
        predictor: Acquirer | Filled,
    ) -> None:
        super().__init__(preparation, class_names, origin)
        self._predictor = predictor

    @classmethod
    def from_arrays(
        cls,
        preparation: Preparation,
        class_names: tuple[str, ...],
        origin: Origin,
        arrays: dict[str, np.ndarray],
    ) -> Self:
        state = _within(_PREFIX, {name: torch.tensor(array) for name, array in arrays.items()})
        if "learner" in state:
            return cls(preparation, class_names, origin, Acquirer.from_state_dict(state))
        filled, inner = Filled(state), _within(_PREFIX, state)
        filled.predictor = _LINEAR[saving.read_identity(inner).name].from_state_dict(inner)
        return cls(preparation, class_names, origin, filled)

    def ask(self, row: Mapping[str, Any], empty: Iterable[str] = ()) -> list[str]:
        """Return the columns to get next, or ``[]`` once it is time to decide.

        Args:
            row: What is known, by column.
            empty: Columns that were paid for and gave no result.
        """
        return self.advise(row, empty).columns

    def advise(self, row: Mapping[str, Any], empty: Iterable[str] = ()) -> Advice:
        """As ``ask``, with the prices and with the prediction from what is known."""
        names, empty = self._feature_names(), [empty] if isinstance(empty, str) else list(empty)
        if unknown := [name for name in (*row, *empty) if name not in names]:
            raise UsageError(f"there is no column {quoted(unknown[0])}. They are {listed(names)}.")
        cells, predictor = self._cells(row, names), self._predictor
        is_known = ~np.isnan(cells) | np.isin(names, empty)
        with _quiet():
            wanted = predictor.ask(cells, np.flatnonzero(is_known & np.isnan(cells)).tolist())
            if isinstance(predictor, Acquirer):
                found = (
                    predictor.decision(cells),
                    self.class_names and predictor.probabilities(cells),
                )
            else:
                answer, each, *_ = predictor.outcome(cells[None])
                found = answer.item(), () if each is None else each[0, 0]
        priced = predictor.predictor if isinstance(predictor, Filled) else predictor
        prices = PriceList(priced.prices, priced.fees, priced.members, priced.is_free)
        known = torch.from_numpy(is_known)
        spent = float(prices.bill(known))
        price = (
            float(prices.bill(known | torch.from_numpy(np.isin(range(len(names)), wanted)))) - spent
        )
        if wanted and isinstance(predictor, Filled):
            return Advice([names[column] for column in wanted], price, spent, None, {})
        prediction = self.class_names[found[0]] if self.class_names else found[0]
        chances = dict(zip(self.class_names, map(float, found[1]), strict=True))
        return Advice([names[column] for column in wanted], price, spent, prediction, chances)

    def outcome(self, rows: Any, keys: dict[str, Any]) -> Outcome:
        preparation, table = self.preparation, None
        if (schema := preparation.schema) and (table := schema.table(rows, preparation.keys, keys)):
            schema.positions(table)  # a column that is left out is a mistake, and no empty result
        x, notes = preparation.coded(rows if table is None else table, keys)
        with _quiet():
            predictions, probabilities, *_ = self._predictor.outcome(x)
        is_empty = np.isnan(x).all(1) if table else np.zeros(x.shape[0], bool)
        predicted = predictions[:, 0].double().numpy()
        chances = None if probabilities is None else probabilities[:, 0].numpy()
        for found in (predicted, chances):
            if found is not None:
                found[is_empty] = np.nan
        return Outcome(predicted, chances, table, [*(table.notes if table else ()), *notes])

    def _learnt(self, with_rows: bool) -> Bundle:
        if not isinstance(policy := getattr(self._predictor, "policy", ""), str):
            raise UsageError(
                f"this run follows your own policy, {policy.__name__}, and a model's file holds no "
                "code. Choose another, as with --where policy=auto, or save load_run's Acquirer "
                "with tb.save."
            )
        state = self._predictor.state_dict()
        return Bundle(
            {"margins": "predictor"}, {_PREFIX + n: part.numpy() for n, part in state.items()}
        )

    def _feature_names(self) -> list[str]:
        if not (columns := self.preparation.columns):
            return [*map(str, range(self.preparation.n_inputs))]
        if any(column.length != 1 for column in columns):
            raise UsageError("this model has a column of lists, which cannot be asked for by name.")
        return [column.name for column in columns]

    def _cells(self, row: Mapping[str, Any], names: list[str]) -> np.ndarray:
        if not self.preparation.columns:
            return np.array([row.get(name) for name in names], float)
        if not row:
            return np.full(len(names), np.nan)
        x, notes = self.preparation.coded(dict(row))
        for note in notes:
            warnings.warn(note, stacklevel=3)
        return x[0]


def _within(prefix: str, state: dict[str, Any]) -> dict[str, Any]:
    return {
        name.removeprefix(prefix): part for name, part in state.items() if name.startswith(prefix)
    }


def _quiet() -> Any:
    """The preparation has named any unseen category, and the predictor knows only its number."""
    return warnings.catch_warnings(action="ignore", category=UnseenCategory)
