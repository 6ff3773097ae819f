import subprocess
import sys

# It prints the names of whatever numba compiled.
PROGRAM = """
import torch
from numba.core.event import install_recorder
import torchbudget as tb

x = torch.eye({d}, dtype={dtype})
y, seed = x[:, 0] * 2 - 1, range({runs})
with install_recorder("numba:compile") as compiled:
    tb.{gradient}({d}, k={k}, seed=seed).learn(x, y)
    tb.AdaptiveMoments({d}, k={k}, seed=seed).learn(x, y)
    tb.{sampler}({d}, seed=seed).learn(x, y)
    tb.{sampler}({d} * 20, seed=seed).learn(x.repeat(1, 20), y)  # a wide P has its own kernel
    tb.{sampler}({d}, seed=seed, kernel="rbf").learn(x, y)
    tb.{first_order}({d}, seed=seed).learn(x, y)
print(*(event.data["dispatcher"].__name__ for _, event in compiled.buffer))
"""


def compiled_by(**settings):
    command = [sys.executable, "-c", PROGRAM.format(**settings)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


def test_a_second_process_compiles_nothing_for_other_learners_sizes_and_types():
    compiled_by(
        gradient="AER", sampler="SS", first_order="PAA", d=8, k=2, runs=1, dtype="torch.float32"
    )
    assert not compiled_by(
        gradient="TwoPhaseAELR",
        sampler="BBQ",
        first_order="Perceptron",
        d=40,
        k=6,
        runs=5,
        dtype="torch.float64",
    )
