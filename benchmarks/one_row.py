"""Ask and tell, a row at a time, beside river's calls for the same job."""

from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from benchmarks import measure
from benchmarks.workloads import generated
from torchbudget.registry import learner_classes

_WIDTH = 64


def lines(quick: bool) -> Iterator[tuple[str, str]]:
    rows = generated(20 if quick else 5000, _WIDTH)
    x, y = rows.x.double().numpy(), rows.y.tolist()

    def ask_and_tell(learner: Any) -> None:
        reads_attributes = hasattr(learner, "attributes_read")
        for row, target in zip(x, y, strict=True):
            if reads_attributes:
                learner.tell(row[learner.ask()], target)
            elif (answer := learner.ask(row)).wants_label:
                learner.tell(answer.ticket, target)

    micros = {}
    classes: list[Any] = list(learner_classes().values())
    for cls in classes:
        ask_and_tell(cls(_WIDTH))
        seconds = measure.least_seconds(lambda cls=cls: ask_and_tell(cls(_WIDTH)))  # type: ignore[misc]
        micros[cls.__name__] = seconds / len(y) * 1e6
    ranked = sorted(micros, key=micros.__getitem__)
    shown = ranked[0], ranked[len(ranked) // 2], ranked[-1]
    yield (
        f"Ask and tell at d = {_WIDTH}: a row, for the fastest, middle and slowest learner",
        "; ".join(f"{micros[name]:.0f} µs ({name})" for name in shown),
    )
    if find_spec("river"):
        make = import_module("benchmarks.peers").Entropy
        dicts, labels = make(1.0, 1.0).convert(x), rows.y.numpy()
        seconds = measure.least_seconds(lambda: make(1.0, 1.0).learn(dicts, labels))
        yield "The same: river's EntropySampler", f"{seconds / len(y) * 1e6:.0f} µs"
