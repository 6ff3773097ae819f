"""A predictor on a budget under test, and the promises as they apply to it."""

from typing import Any

import torch

from torchbudget.attributes import AdaptiveMoments, Ridge
from torchbudget.checking.subject import Subject, assert_close, assert_identical, expect
from torchbudget.labels import OneVsRest
from torchbudget.prediction import Acquirer, ReadPolicy

_N_ROWS = 120


class PredictorSubject(Subject):
    """``cls`` is a predictor's class, or a policy, which runs in an Acquirer."""

    @property
    def reads_attributes(self) -> bool:
        return True

    @property
    def cap(self) -> str:
        return "k"

    def make(self, **options: Any) -> Any:
        return self.trained(**options)

    def trained(self, pair: Any = None, **options: Any) -> Any:
        (x, y), cls = self.stream(_N_ROWS), self.cls
        seed = options.pop("seed", (3, 7, 9))
        n_runs = 1 if isinstance(seed, int) else len(seed)
        given = {"k": [2, 3, 4][:n_runs] if n_runs > 1 else 3, **self.options, **options}
        given["k"] = torch.as_tensor(given["k"], device="cpu").expand(n_runs)
        if issubclass(cls, ReadPolicy):
            cls, given = Acquirer, {"policy": cls} | given
        if issubclass(cls, Acquirer):
            return cls(x, self.coded(y, pair), seed=seed, **given)
        d, n = self.n_features, self.n_classes
        model = OneVsRest(AdaptiveMoments(d, k=d), n) if n else Ridge(d)
        model.learn(x, self.coded(y, pair))
        return cls(model, x, **given)

    def go_on(self, thing: Any, pair: Any = None) -> None:
        thing.predict(self.stream(seed=2)[0])


def unpaid_cells_have_no_effect(subject: Subject) -> None:
    x, predictor = subject.stream(12, seed=1)[0], subject.trained(seed=7)
    paid = torch.zeros_like(x, dtype=torch.bool)

    def fetch(row: int, columns: list[int]) -> torch.Tensor:
        expect(not paid[row, columns].any(), "a cell was fetched twice.")
        paid[row, columns] = True
        return x[row, columns]

    predictor.predict_by_fetching(fetch, range(len(x)))
    assert_identical(predictor.predict_proba(x.where(paid, 5 - x)), predictor.predict_proba(x))
    if "free" not in subject.options:
        assert_identical(predictor.reads(x)[:, 0].long(), paid.sum(1))


def no_example_passes_its_reads_or_its_budget(subject: Subject) -> None:
    x, prices = subject.stream(seed=1)[0], [1.0 + column for column in range(subject.n_features)]
    predictor = subject.trained(k=[0, 2, 5], prices=prices, budget=[9.0, 20.0, 4.0])
    reads, costs = predictor.reads(x), predictor.costs(x)
    expect((reads <= predictor.k).all(), f"it read up to {reads.amax(0).tolist()} cells.")
    expect((costs <= predictor.budget).all(), f"it spent up to {costs.amax(0).tolist()}.")
    predictor.predict(x)
    assert_close(predictor.cost, costs.sum(0))
