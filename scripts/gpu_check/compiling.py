"""Compile for some card what a piece of work would launch, on a machine with no GPU."""

import re
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any
from unittest import mock

import triton
from triton.backends.compiler import GPUTarget

from torchbudget.engines import gpu

ARCHITECTURES = (80, 86, 89, 90, 120)  # A100; RTX 30 and 40 series; H100; RTX 50 series


def pretend_card(architecture: int) -> AbstractContextManager[Any]:
    """Have Triton compile for a card that is not there."""
    driver = SimpleNamespace(
        get_current_device=lambda: f"sm_{architecture}",
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", architecture, gpu.WARP),
    )
    return mock.patch.object(triton.runtime.driver, "_active", driver)


@dataclass
class Compiled:
    name: str
    warps: int
    registers: int  # a thread
    spilled: int  # bytes of stack a thread
    shared: int  # bytes a program
    ttir: str
    ptx: str


def compile_launches(work: Callable[[], object], architecture: int = 90) -> list[Compiled]:
    """Run ``work`` on CPU tensors, compiling each kernel in place of launching it."""
    kernels = {}

    def compile_only(kernel: Any, grid: Any, *arguments: Any, **shape: Any) -> None:
        compiled = kernel.run(*arguments, grid=grid, warmup=True, **gpu.options(**shape))
        kernels[compiled.hash] = compiled

    with (
        pretend_card(architecture),
        mock.patch.object(gpu, "launch", compile_only),
        mock.patch("torchbudget.engines.engine.Engine.choose", return_value="triton"),
    ):
        work()
    return [_describe(kernel) for kernel in kernels.values()]


def _describe(kernel: Any) -> Compiled:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(kernel.asm["cubin"])
        cubin.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin.name]
        usage = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    registers, stack = map(int, re.findall(r"REG:(\d+) STACK:(\d+)", usage)[0])
    about = kernel.metadata
    texts = kernel.asm["ttir"], kernel.asm["ptx"]
    return Compiled(about.name, about.num_warps, registers, stack, about.shared, *texts)
