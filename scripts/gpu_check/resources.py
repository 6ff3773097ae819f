"""Print the kernels' registers and spills on each card, and what a block launches. Needs no GPU."""

import argparse
import itertools
import re
import sys
import warnings

from scripts.gpu_check.compiling import ARCHITECTURES, compile_launches
from scripts.gpu_check.counting import count
from scripts.gpu_check.workloads import Workload

WIDTHS = (16, 64, 784, 4096)
LEARNERS = ("AER", "AERR", "AELR", "TwoPhaseAERR", "TwoPhaseAELR", "SS", "PAA")
WORKLOADS = [Workload(name, d) for name in LEARNERS for d in WIDTHS]
WORKLOADS += [Workload("SS", d, n_classes=10) for d in WIDTHS]
WORKLOADS += [Workload("AER", 100_000), Workload("SS", 784, {"kernel": "rbf"})]
WORKLOADS += [Workload(name, 47_236, sparse=True) for name in ("SS", "DKMPerceptron")]
OTHER_RULES = ("RLS", "SOP", "SSMD", "SSNL", "SOLE", "BBQ", "DGS", "RandomSampler", "Perceptron")
WORKLOADS += [Workload(name, 16) for name in OTHER_RULES]
WORKLOADS += [Workload("SS", 32), *(Workload(name, 784, {"k": 784}) for name in ("AER", "AELR"))]
WORKLOADS += [Workload("AdaptiveMoments", 784, {"k": 400})]  # in every tile
COUNTED_STEPS = 128
MOST_SPILLED = 32  # bytes a thread


def has_float32(ttir: str) -> bool:
    return bool(re.search(r"[^t]f32", re.sub(r"loc\(.*", "", ttir)))


def _print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cards", nargs="*", type=int, default=ARCHITECTURES, help="such as 86")
    architectures = parser.parse_args().cards
    warnings.filterwarnings("ignore", "Sparse CSR")
    print("| Workload | sm | Kernel | Warps | Registers | Spilled bytes | Shared bytes | float32 |")
    print("|---|---|---|---|---|---|---|---|")
    clean = True
    for architecture, workload in itertools.product(architectures, WORKLOADS):
        for kernel in compile_launches(workload.prepare(), architecture):
            narrow = has_float32(kernel.ttir)
            clean &= not (narrow or kernel.spilled > MOST_SPILLED)
            figures = kernel.warps, kernel.registers, kernel.spilled, kernel.shared
            _print_row(workload, architecture, kernel.name, *figures, "YES" if narrow else "no")
    print(f"\n| {COUNTED_STEPS} steps of | Kernels | torch operations | Waits in `learn` |")
    print("|---|---|---|---|")
    for workload in WORKLOADS:
        _print_row(workload, *count(workload.prepare(n_steps=COUNTED_STEPS)))
    return 0 if clean else 1


if __name__ == "__main__":
    sys.exit(main())
