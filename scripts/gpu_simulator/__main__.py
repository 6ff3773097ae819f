"""``python -m scripts.gpu_simulator ...`` is ``torchbudget ...`` with a simulated card."""

import os
import sys

from scripts.gpu_simulator import simulated_cuda
from torchbudget.cli import main

if __name__ == "__main__":
    with simulated_cuda(int(os.environ.get("SIMULATED_CARDS", 1))) as counts:
        try:
            main()
        finally:
            print(f"On the simulated card:\n{counts}", file=sys.stderr)
