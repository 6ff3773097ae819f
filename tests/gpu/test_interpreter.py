import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    "part",
    [[], pytest.param(["--long", "-m", "long"], marks=pytest.mark.long)],
    ids=["few", "rest"],
)
def test_the_kernels_match_the_reference_in_the_interpreter(part):
    # In another process, because the variable is read when Triton is imported.
    here = Path(__file__).parent
    options = ["-q", "-p", "tests.gpu.quick_interpreter", "-p", "no:cacheprovider", "--tb=short"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, *part, *sorted(here.glob("check_*.py"))],
        cwd=here.parents[1],
        env=os.environ | {"TRITON_INTERPRET": "1", "TORCHBUDGET_TEST_DEVICE": "cpu"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]
