"""`torchbudget sweep digits`, `report` and `compare`, with the question that they answer."""

import shlex
import sys

from torchbudget.cli import main

QUESTION = """\
Labels cost money. Is it worth choosing which ones to buy?

Two learners see the same handwritten digits, and may buy the labels of 5%, 10% or 20% of them (the
"rate"). Both train the same model, and neither is tuned.

  ss              buys the labels of the images that it is unsure of
  random-sampler  buys labels at random

Each is run with 20 seeds, and scored on images that it never saw: "test error" is the share of
those that it gets wrong."""


def demo(out: str) -> None:
    print(QUESTION)
    sweep = ["sweep", "digits", "--out", out, "--device", "cpu"]
    for command in sweep, ["report", out], ["compare", out]:
        print(f"\n$ torchbudget {shlex.join(command)}", flush=True)
        sys.argv[1:] = command
        try:
            main()
        except SystemExit as stop:
            if stop.code:
                raise


if __name__ == "__main__":
    demo(sys.argv[1])
