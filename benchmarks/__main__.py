"""Time torchbudget beside the alternatives.

A section that is run in full on the CPU rewrites its part of docs/performance.md.
"""

import argparse
import gc
import os
import platform
import re
import shutil
import time
from importlib import import_module
from importlib.metadata import distributions
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

from benchmarks import measure, output
from benchmarks.contenders import Contest, Timing
from benchmarks.workloads import WORKLOADS, Workload

DOCS = Path(__file__).parents[1] / "docs"
ENGINES, PLAIN_TORCH = "engines", "plain torch"
# The modules whose `lines(quick)` yields a measure and its result. Each is imported only if run.
SECTIONS = {
    PLAIN_TORCH: "plain_torch",
    "one row": "one_row",
    "acquirer": "acquirer",
    "pool": "pool",
    "pool experiments": "pool_experiments",
    "pick": "pick",
    "loading": "loading",
    "own": "own",
    "scaling": "scaling",
}


def machine(device: str, rates: measure.Rates) -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text("utf-8") if info.exists() else "")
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


def _parse(arguments: list[str] | None) -> tuple[argparse.Namespace, list[str], list[Workload]]:
    """Return the options, and the sections and workloads that they choose."""
    names = [ENGINES, *SECTIONS]
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--quick", action="store_true", help="short, on generated rows")
    parser.add_argument(
        "--only", nargs="+", help=f"sections ({', '.join(names)}), or parts of workloads' titles"
    )
    parser.add_argument("--compiled", action="store_true", help="add torch.compile, which is slow")
    parser.add_argument("--out", type=Path, default=Path("checkpoints/benchmark"))
    given = parser.parse_args(arguments)
    on_device = names if given.device == "cpu" else [ENGINES, PLAIN_TORCH]
    only = given.only or on_device
    for text in only:
        if text not in on_device and not any(text in load.title for load in WORKLOADS):
            choices = [*on_device, *(load.title for load in WORKLOADS)]
            parser.error(f"--only {text!r} matches none of: {'; '.join(choices)}")
    loads = [
        load for load in WORKLOADS if any(text == ENGINES or text in load.title for text in only)
    ]
    return given, [name for name in SECTIONS if name in only], loads


def main(arguments: list[str] | None = None) -> list[Timing]:
    given, sections, loads = _parse(arguments)
    given.out.mkdir(parents=True, exist_ok=True)
    parts: list[str] = []
    rewrites = given.device == "cpu" and not given.quick

    def keep(name: str, text: str, is_whole: bool = True) -> None:
        parts.append(text)
        (given.out / "benchmark.md").write_text("\n\n".join(parts) + "\n", "utf-8")
        if rewrites and is_whole:
            output.replace_section(DOCS / "performance.md", text + "\n", name)

    gc.freeze()  # spares the collection before each timing a walk over every imported module
    torch.set_num_threads(1)
    with threadpool_limits(1):
        rates, timings = measure.machine_rates(given.device, given.quick), []
        about = machine(given.device, rates) + " The rows are generated." * given.quick
        print(about, flush=True)
        keep("machine", about, is_whole=len(loads) == len(WORKLOADS))
        for load in loads:
            for timing in Contest(load, given.device, given.quick, rates).timings(given.compiled):
                rate = output.rounded(timing.rate)
                print(f"{load.title}; {timing.contender} × {timing.runs}: {rate}/s", flush=True)
                timings.append(timing)
        if timings:
            keep(ENGINES, output.timing_tables(timings), is_whole=len(loads) == len(WORKLOADS))
            print(parts[-1], flush=True)
            output.plot(timings, given.out / "performance.png")
            if rewrites and len(loads) == len(WORKLOADS):
                shutil.copy(given.out / "performance.png", DOCS / "figures")
        for name in sections:
            start, lines = time.monotonic(), []
            options = {"device": given.device} if name == PLAIN_TORCH else {}
            for line in import_module(f"benchmarks.{SECTIONS[name]}").lines(given.quick, **options):
                print(*line, sep=": ", flush=True)
                lines.append(line)
            keep(name, output.markdown(["Measure", "Result"], lines))
            print(f"({name} took {time.monotonic() - start:.0f} s)", flush=True)
    return timings


if __name__ == "__main__":
    main()
