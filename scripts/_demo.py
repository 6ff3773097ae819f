"""`torchbudget sweep digits`, `report` and `compare`, with the kernels compiled side by side."""

import subprocess
import sys
from importlib import import_module

import torchbudget as tb
from torchbudget.cli import main

COMPILE_SAMPLER = "import torchbudget as tb; tb.SS(1).learn([[1.0]], [1.0])"


def demo(out: str) -> None:
    # The block ends when the child does, so the sweep finds its kernel in the cache.
    with subprocess.Popen([sys.executable, "-c", COMPILE_SAMPLER]):
        tb.AER(2, k=2).learn([[1.0, 1.0]], [1.0])
        tb.AdaptiveMoments(2, k=2).learn([[1.0, 1.0]], [1.0])
        for slow_to_import in "sklearn.datasets", "torchbudget.report":
            import_module(slow_to_import)
    sweep = ["sweep", "digits", "--out", out, "--device", "cpu"]
    for command in sweep, ["report", out], ["compare", out]:
        sys.argv[1:] = command
        print()
        try:
            main()
        except SystemExit as stop:
            if stop.code:
                raise


if __name__ == "__main__":
    demo(sys.argv[1])
