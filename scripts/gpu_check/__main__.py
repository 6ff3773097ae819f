"""Run every check that needs a CUDA card, in under ten minutes. A failure stops no other check."""

import argparse
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import torch
import triton

SHOWN_CHARACTERS = 2200  # from the end of each log


class Check(NamedTuple):
    seconds: int  # its share of the ten minutes; what one leaves, the next may use
    arguments: list[str]  # of Python
    environment: dict[str, str]


def checks(rehearse: bool) -> dict[str, Check]:
    device = "cpu" if rehearse else "cuda"
    interpreted = {"TRITON_INTERPRET": "1"} if rehearse else {}
    tested = interpreted | {
        "OMP_NUM_THREADS": "1",
        "TORCHBUDGET_TEST_DEVICE": device,
        "TORCHBUDGET_TEST_BACKENDS": "triton",
    }
    pytest = ["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    # On a card most of the time goes to compiling, which the workers share.
    workers = str(min(os.cpu_count() or 1, 12))
    pytest += ["-p", "tests.gpu.quick_interpreter"] if rehearse else ["-n", workers]
    sample = ["-k", "backends_agree and not aer and not aelr"] if rehearse else []
    kernels = sorted(map(str, Path("tests/gpu").glob("check_*.py")))
    return {
        "kernels": Check(130, [*pytest, "--long", *kernels], tested),
        "contract": Check(120, [*pytest, "tests/contract", *sample], tested),
        "resume": Check(100, ["-m", "scripts.gpu_check.resume", device], {}),
        "shapes": Check(110, ["-m", "scripts.gpu_check.shapes", device], interpreted),
        "benchmark": Check(110, ["-m", "benchmarks", "--device", device, "--quick"], {}),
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


def main() -> int:
    names = list(checks(rehearse=False))
    parser = argparse.ArgumentParser("scripts/gpu-check", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="run some checks")
    parser.add_argument("--out", type=Path, default=Path("checkpoints/gpu-check"), help="for logs")
    parser.add_argument("--rehearse", action="store_true", help="small, on the CPU, with no limit")
    options = parser.parse_args()
    if not (options.rehearse or torch.cuda.is_available()):
        parser.error("torch sees no CUDA device. --rehearse runs the checks on the CPU.")
    card = "A rehearsal, whose timings mean nothing" if options.rehearse else None
    print(f"{card or torch.cuda.get_device_name()}; torch {torch.__version__}", end=", ")
    print(f"Triton {triton.__version__}", flush=True)

    options.out.mkdir(parents=True, exist_ok=True)
    every = checks(options.rehearse)
    chosen = {name: check for name, check in every.items() if name in options.only}
    end = time.monotonic() + sum(check.seconds for check in every.values())
    reserved, outcomes = sum(check.seconds for check in chosen.values()), {}
    for name, check in chosen.items():
        start, log = time.monotonic(), options.out / f"{name}.log"
        reserved -= check.seconds
        outcomes[name] = run(check, log, None if options.rehearse else end - reserved - start)
        print(f"\n== {name}: {outcomes[name]} in {time.monotonic() - start:.0f} s ({log})")
        print(log.read_text(errors="replace")[-SHOWN_CHARACTERS:], flush=True)
    print(", ".join(f"{name} {outcome}" for name, outcome in outcomes.items()))
    return 0 if set(outcomes.values()) == {"passed"} else 1


if __name__ == "__main__":
    sys.exit(main())
