"""Time each engine beside the alternatives. A full run on the CPU rewrites docs/performance.md."""

import argparse
import gc
import os
import platform
import re
import shutil
from importlib.metadata import distributions
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

from benchmarks import measure, output, scaling
from benchmarks.contenders import Contest, Timing
from benchmarks.workloads import WORKLOADS

DOCS = Path(__file__).parents[1] / "docs"


def machine(device: str, rates: measure.Rates) -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    name = f"one thread of {model[1] if model else platform.processor()}, {os.cpu_count()} cores"
    if device == "cuda":
        name = torch.cuda.get_device_name()
    found = {package.name: package.version for package in distributions()}
    packages = ("torch", "numba", "numpy", "river", "scikit-activeml")
    versions = ", ".join(f"{package} {found[package]}" for package in packages if package in found)
    return (
        f"Measured on {name}; {versions}. It multiplies float64 matrices at "
        f"{rates.operations / 1e9:.0f} GFlop/s and reads memory at {rates.bytes / 1e9:.0f} GB/s."
    )


def main(arguments: list[str] | None = None) -> list[Timing]:
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--quick", action="store_true", help="short, on generated rows")
    parser.add_argument("--only", default="", help="the workloads whose title holds this text")
    parser.add_argument("--out", type=Path, default=Path("checkpoints/benchmark"))
    given = parser.parse_args(arguments)
    loads = [load for load in WORKLOADS if given.only in load.title]
    if not loads:
        parser.error(f"--only matches none of: {'; '.join(load.title for load in WORKLOADS)}")

    gc.freeze()  # spares the collection before each timing a walk over every imported module
    torch.set_num_threads(1)
    with threadpool_limits(1):
        rates, timings = measure.machine_rates(given.device, given.quick), []
        for load in loads:
            for timing in Contest(load, given.device, given.quick, rates).timings():
                rate = output.rounded(timing.rate)
                print(f"{load.title}; {timing.contender} × {timing.runs}: {rate}/s", flush=True)
                timings.append(timing)
        parts = [machine(given.device, rates), output.timing_table(timings)]
        parts += ["### Distance from the floor", output.floor_table(timings)]
        is_whole = given.device == "cpu" and not given.only
        if is_whole:
            ratios = output.markdown(["Measure", "Result"], scaling.lines(given.quick, rates))
            parts += ["### Scaling", ratios]

    text = "\n\n".join(parts) + "\n"
    given.out.mkdir(parents=True, exist_ok=True)
    (given.out / "benchmark.md").write_text(text)
    output.plot(timings, given.out / "performance.png")
    print(text)
    if is_whole and not given.quick:
        output.replace_section(DOCS / "performance.md", text)
        shutil.copy(given.out / "performance.png", DOCS / "figures")
    return timings


if __name__ == "__main__":
    main()
