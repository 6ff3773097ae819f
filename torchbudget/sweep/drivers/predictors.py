"""The three predictors in a sweep. Each is fitted on whole rows, and pays for held-out cells."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torchbudget.core.description import Parameter, Role
from torchbudget.core.errors import UsageError
from torchbudget.core.prices import price_list
from torchbudget.core.settings import SettingError, broadcast
from torchbudget.data.source import Dataset, Generator, Source
from torchbudget.prediction import Acquirer, BestSubset, EarlyExit, read_policy
from torchbudget.prediction.acquirer import goals
from torchbudget.prediction.acquirer.table import UnseenCategory
from torchbudget.prediction.base import Predictor
from torchbudget.prediction.filled import Filled
from torchbudget.sweep.drivers.base import Driver, Job, Outputs, Rows, Size
from torchbudget.user_code import own

_FROM_THE_SWEEP = ("x", "y", "task", "seed", "device")
_RUN_SECONDS = 0.05  # the runs of a job share one fit


class PredictorDriver(Driver):
    """Runs that share one fit. Each has one point: its score, and its mean reads and cost a row."""

    takes_rows_whole = True

    @classmethod
    def built_in(cls) -> list[Any]:
        return [Acquirer, BestSubset, EarlyExit]

    @classmethod
    def takes(cls, learner: type) -> bool:
        return issubclass(learner, Predictor)

    @classmethod
    def keys(cls, learner: Any) -> dict[str, Parameter]:
        keys = {
            name: key for name, key in super().keys(learner).items() if name not in _FROM_THE_SWEEP
        }
        return keys | {"losses": Parameter(None, None, Role.BUDGET, is_list=True)}

    @classmethod
    def contestants_keys(cls, learner: Any, chosen: dict[str, Any]) -> dict[str, Parameter]:
        if isinstance(policy := read_policy.checked(chosen.get("policy", "auto")), str):
            return {}
        read_policy.inputs_of(policy)
        return {n: Parameter(float(policy.defaults[n]), d) for n, d in own.domains(policy).items()}

    @classmethod
    def load(cls, source: Source, seed: int) -> Dataset | Generator:
        return source.load_columns(seed)

    @classmethod
    def size(cls, job: Job) -> Size:
        keys, (n_rows, d, n_classes, generated, *_) = job.keywords, job.shape
        if generated:
            raise UsageError(
                f"{job.name} is fitted on stored rows, which a generator does not have."
            )
        if not n_classes and issubclass(job.cls, EarlyExit):
            raise UsageError(
                f"{job.name} stops once a class is settled, but the target is a quantity."
            )
        for name in ("losses", "confidence"):
            if not n_classes and pd.notna(np.array([keys.get(name)], object)).any():
                raise SettingError(
                    name, keys[name], "that is for classes, and the target is a quantity."
                )
        if isinstance(keys["losses"], list):
            goals.checked_losses(keys["losses"], list(range(n_classes)))
        price_list(d, keys["prices"], keys["panels"], keys["free"])
        domains = {name: key.domain for name, key in cls.keys(job.cls).items() if key.domain}
        broadcast({name: keys[name] for name in domains}, domains)
        return Size(
            8 * n_rows * (2 * n_classes + 4), rows_bytes=16 * n_rows * d, seconds=_RUN_SECONDS
        )

    def __init__(self, job: Job, rows: Rows) -> None:
        super().__init__(job, rows)
        assert isinstance(rows.data, Dataset)
        (x, y), data, n_classes = rows.whole(), rows.data, job.shape.n_classes
        keys = {**job.keywords, "device": job.device}
        keys["k"] = np.broadcast_to(np.array(keys["k"], object), len(job.seeds)).tolist()
        names = list(data.class_names or ("-1", "1")) if n_classes == 2 else list(data.class_names)
        self._losses = keys["losses"] and goals.checked_losses(
            keys["losses"], names or [*map(str, range(n_classes))]
        )
        categorical = [data.features_by_column[name][0] for name in data.categories]
        y, keys["losses"] = self._class_numbers(y), self._losses
        if n_classes and len(absent := (y.bincount(minlength=n_classes) == 0).nonzero()):
            name = (names or range(n_classes))[int(absent[0])]
            raise UsageError(f"{job.name} needs every class, but no training row is {name!r}.")
        if issubclass(job.cls, Acquirer):
            task = "multiclass" if n_classes else "regression"
            self.module = job.cls(
                _with_categories(x, categorical), y, task=task, seed=job.seeds, **keys
            )
        else:
            self.module = Filled.fitted(job.cls, x, y, n_classes, categorical, **keys)
        self.lengths, self._n_rows = np.ones(len(job.seeds), np.int64), len(y)
        self._paid = torch.zeros(2, len(job.seeds), dtype=torch.float64, device=job.device)

    def stops(self, curve: int | list[int]) -> np.ndarray:
        return np.zeros(0, np.int64)

    def advance(self, start: int, stop: int, scored: bool) -> None:
        """The fit is all that there is to learn."""

    def outputs(self, runs: np.ndarray, x: Tensor, y: Tensor) -> Outputs:
        with warnings.catch_warnings(action="ignore", category=UnseenCategory):  # splits make some
            predictions, chances, reads, costs = self.module.outcome(x)
        self._paid = torch.stack([reads.double().mean(0), costs.mean(0)])
        if chances is None:
            return Outputs(predictions.T.to(x.device)[runs])
        # Margins of about ±1, which lead for the class of least expected loss.
        per_row, margins = {}, 2 * chances - 1
        if self._losses is not None:
            losses = self._losses.to(chances.device)
            margins = 1 - 2 * chances @ losses / losses.max().clamp_min(1e-100)
            total = costs + losses[self._class_numbers(y).to(losses.device)[:, None], predictions]
            per_row["total_cost"] = total.T.to(x.device)[runs]
        margins = margins.movedim(0, -1).to(x.device)[runs]
        return Outputs(margins.diff(dim=1)[:, 0] / 2 if chances.shape[2] == 2 else margins, per_row)

    def counters(self) -> dict[str, Tensor]:
        seen = torch.full_like(self._paid[0], self._n_rows, dtype=torch.int64)
        whole_rows = dict.fromkeys(("examples_seen", "labels_queried"), seen)
        paid = {"attributes_read": self._paid[0], "cost": self._paid[1]}
        return whole_rows | paid | {"examples_stored": 0 * seen}

    def status(self) -> list[str]:
        return ["ok"] * len(self.lengths)

    # A fit is the same every time, so there is nothing to save between blocks.

    def state_bytes(self) -> int:
        return 0

    def state(self) -> dict[str, Tensor]:
        return {}

    def restore(self, state: dict[str, Tensor]) -> None:
        pass

    def _class_numbers(self, y: Tensor) -> Tensor:
        n_classes = self.job.shape.n_classes
        return y if not n_classes else (y > 0).long() if n_classes == 2 else y.long()


def _with_categories(x: Tensor, categorical: list[int]) -> Any:
    if not categorical:
        return x
    return pd.DataFrame(x.cpu().numpy()).astype(dict.fromkeys(categorical, "category"))
