"""Run every check that needs a CUDA card, in under ten minutes. A failure stops no other check."""

import argparse
import os
import signal
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from scripts.gpu_check import needs

SHOWN_CHARACTERS = 1100  # from the end of each log
# One learner of each engine and form. Each case of the contract compiles about eight kernels.
CONTRACT_SAMPLE = "two-phase-aelr or adaptive-moments or lasso or ssnl or dkm or rbf"


class Check(NamedTuple):
    seconds: int  # its share of the ten minutes; what one leaves, the next may use
    arguments: list[str]  # of Python
    environment: dict[str, str]
    needs: tuple[str, ...] = ()  # modules and data


def checks(rehearse: bool) -> dict[str, Check]:
    """Return the checks, the most telling first."""
    # A rehearsal runs kernels in Triton's interpreter, and the rest on the simulated card.
    card, device = ("simulated", "cpu") if rehearse else ("cuda", "cuda")
    interpreted = {"TRITON_INTERPRET": "1"} if rehearse else {}
    tested = {"OMP_NUM_THREADS": "1", "TORCHBUDGET_TEST_BACKENDS": "triton"}
    pytest = ["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    if not rehearse and needs.is_there("xdist"):  # most of the time goes to compiling
        pytest += ["-n", str(min(os.cpu_count() or 1, 12))]
    kernels = sorted(map(str, Path("tests/gpu").glob("check_*.py")))
    kernels += ["-p", "tests.gpu.quick_interpreter"] if rehearse else ["--long"]
    contract = ["tests/contract", "-k", "ssnl" if rehearse else CONTRACT_SAMPLE]
    contract += ["-p", "scripts.gpu_simulator.plugin"] * rehearse
    benchmark = ["--device", device, "--quick", "--only", "plain torch"]

    def family(seconds: int, name: str, *more: str) -> Check:
        arguments = ["-m", "scripts.gpu_check.families", name, card]
        return Check(seconds, arguments, {}, (*needs.LEARNING, *more))

    return {
        "kernels": Check(
            130,
            [*pytest, *kernels],
            tested | interpreted | {"TORCHBUDGET_TEST_DEVICE": device},
            needs.TESTING,
        ),
        "benchmark": Check(40, ["-m", "benchmarks", *benchmark], {}, needs.BENCHMARKING),
        "resume": Check(
            110,
            ["-m", "scripts.gpu_check.resume", "--device", card],
            {},
            (*needs.SWEEPING, *[needs.MNIST] * (not rehearse)),
        ),
        "pools": family(40, "pools", "scipy"),
        "predictors": family(25, "predictors", *needs.DATA),
        "estimators": family(25, "estimators", "sklearn"),
        "sweeps": family(60, "sweeps", *needs.SWEEPING),
        "embed": family(25, "embed", *needs.DATA, "transformers", needs.ENCODER),
        "contract": Check(
            70, [*pytest, *contract], tested | {"TORCHBUDGET_TEST_DEVICE": "cuda"}, needs.TESTING
        ),
        "shapes": Check(
            45, ["-m", "scripts.gpu_check.shapes", device], interpreted, needs.LEARNING
        ),
    }


def run(check: Check, log: Path, limit: float | None) -> str:
    environment = os.environ | {"PYTHONUNBUFFERED": "1"} | check.environment
    with log.open("w") as file:
        command = [sys.executable, *check.arguments]
        process = subprocess.Popen(
            command, stdout=file, stderr=file, env=environment, start_new_session=True
        )
    try:
        return "FAILED" if process.wait(limit) else "passed"
    except subprocess.TimeoutExpired:
        return "OUT OF TIME"
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)


def card_name() -> str | None:
    import torch

    return torch.cuda.get_device_name() if torch.cuda.is_available() else None


def main() -> int:
    started, names = time.monotonic(), list(checks(rehearse=False))
    parser = argparse.ArgumentParser("scripts/gpu-check", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="run some checks")
    parser.add_argument("--out", type=Path, default=Path("checkpoints/gpu-check"), help="for logs")
    parser.add_argument("--rehearse", action="store_true", help="small, with no card and no limit")
    options = parser.parse_args()
    every = checks(options.rehearse)
    chosen = {name: check for name, check in every.items() if name in options.only}
    lacking = needs.lacking({name: check.needs for name, check in chosen.items()})
    lines = [needs.describe(need, costs) for need, costs in lacking.items()] or ["Lacks nothing."]
    print(*lines, sep="\n", flush=True)
    if "torch" in lacking:
        return 1
    card = "A rehearsal, whose timings mean nothing" if options.rehearse else card_name()
    if not card:
        parser.error("torch sees no CUDA device. --rehearse runs the checks without one.")
    versions = (f"{name} {version(name)}" for name in ("torch", "triton") if needs.is_there(name))
    lines.append(f"{card}; {', '.join(versions)}")
    print(lines[-1], flush=True)

    skipped = {name for costs in lacking.values() for name in costs}
    outcomes = {name: "SKIPPED" if name in skipped else "NOT REACHED" for name in chosen}
    runnable = {name: check for name, check in chosen.items() if name not in skipped}
    end = None if options.rehearse else started + sum(check.seconds for check in every.values())
    options.out.mkdir(parents=True, exist_ok=True)

    def note(name: str, outcome: str) -> None:
        outcomes[name] = outcome
        text = "\n".join([*lines, _summary(outcomes), ""])
        (options.out / "summary.txt").write_text(text, encoding="utf-8")

    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        reserved = sum(check.seconds for check in runnable.values())
        for name, check in runnable.items():
            start, log = time.monotonic(), options.out / f"{name}.log"
            reserved -= check.seconds
            note(name, "CUT SHORT")  # which stays if this process is killed
            note(name, run(check, log, end and end - reserved - start))
            print(f"\n== {name}: {outcomes[name]} in {time.monotonic() - start:.0f} s ({log})")
            print(log.read_text("utf-8", "replace")[-SHOWN_CHARACTERS:], flush=True)
    except KeyboardInterrupt:
        print(f"\nStopped. The logs so far are in {options.out}.")
    finally:
        signal.signal(signal.SIGTERM, handler)
    print(_summary(outcomes))
    return 0 if set(outcomes.values()) - {"SKIPPED"} == {"passed"} else 1


def _summary(outcomes: dict[str, str]) -> str:
    return ", ".join(f"{name} {outcome}" for name, outcome in outcomes.items())


if __name__ == "__main__":
    sys.exit(main())
