"""The command that says which test to order next."""

import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

from torchbudget.core.errors import UsageError


def ask(
    model: Annotated[
        Path, typer.Argument(help="A saved model of a predictor, or its sweep's directory.")
    ],
    known: Annotated[
        list[str] | None,
        typer.Argument(
            help="What is known, such as age=63. Leave the value out for an empty result.",
            metavar="[COLUMN=VALUE]...",
        ),
    ] = None,
) -> None:
    """Say which tests to order next for one example or, once none is worth it, the decision."""
    from torchbudget.data.reading.options import printable, quoted
    from torchbudget.model import load_model
    from torchbudget.model.acquiring import AcquiringModel

    loaded = load_model(model)
    if not isinstance(loaded, AcquiringModel):
        raise UsageError(
            f"{loaded!r} reads whole rows, so use `torchbudget predict`. For a model that orders "
            "tests, start with `torchbudget init TABLE --target COLUMN --prices FILE`."
        )
    cells: dict[str, str] = {}
    for word in known or ():
        # A column's name may hold an = itself.
        name = max(
            (n for n in loaded.columns if word.startswith(f"{n}=")),
            key=len,
            default=word.partition("=")[0],
        )
        if "=" not in word or name in cells:
            raise UsageError(f"give each column once, as COLUMN=VALUE, and not {quoted(word)}.")
        cells[name] = word[len(name) + 1 :].strip()
    with warnings.catch_warnings(record=True, action="always") as caught:
        # Whatever is named was paid for, even where its value is a mark for a gap.
        advice = loaded.advise({name: cell for name, cell in cells.items() if cell}, cells)
    for warning in caught:
        print(printable(str(warning.message)), file=sys.stderr)
    prediction = advice.prediction
    lines = [f"Next: {', '.join(advice.columns)} (price {advice.price:g})"]
    if not advice.columns:
        lines = [f"Decision: {prediction if advice.chances else format(prediction, '.6g')}"]
    elif prediction is not None and not advice.chances:
        lines.append(f"Estimate so far: {prediction:.6g}")
    if chances := sorted(advice.chances.items(), key=lambda pair: -pair[1])[:5]:
        lines.append("Probabilities: " + ", ".join(f"{name} {p:.1%}" for name, p in chances))
    print(*map(printable, [*lines, f"Spent: {advice.spent:g}"]), sep="\n")


COMMANDS = (ask,)
