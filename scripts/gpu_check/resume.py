"""Kill an MNIST sweep part way, resume it, and compare its tables with an unbroken sweep's."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

SPEC = """
seeds = {seeds}

[data]
source = "mnist"
classes = [3, 5]
normalize = true

[[learners]]
name = "aer"
k = [2, 4, 8]
radius = [4, 16, 64]
lam = [0.1, 1]

[[learners]]
name = "ss"
"""


def main(device: str, folder: Path) -> None:
    spec, whole, broken = folder / "mnist.toml", folder / "whole", folder / "broken"
    spec.write_text(SPEC.format(seeds=12 if device == "cpu" else 1000))
    sweep = [sys.executable, "-m", "torchbudget", "sweep", str(spec), "--no-progress"]
    sweep += ["--device", device, "--memory", "4GB", "--out"]
    subprocess.run([*sweep, whole], check=True)

    with subprocess.Popen([*sweep, broken]) as process:
        saved = ("parts/*.safetensors", "work/*.checkpoint")
        while process.poll() is None and not any(any(broken.glob(name)) for name in saved):
            time.sleep(0.01)
        process.kill()
    if process.returncode >= 0 or (broken / "results.parquet").exists():
        sys.exit(
            "The sweep ended before it could be killed. If it did not fail, give it more seeds."
        )
    subprocess.run([*sweep, broken], check=True)
    for table in ("results.parquet", "curves.parquet"):
        tables = (pd.read_parquet(directory / table) for directory in (broken, whole))
        pd.testing.assert_frame_equal(*tables, check_exact=True)
    print("Killed and resumed, the sweep wrote the same tables.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(sys.argv[1], Path(temporary))
