import os
import signal
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")

# Test processes share the cores; tests of threading set their own count.
torch.set_num_threads(1)

# A shell's background job starts with Ctrl-C ignored, and so would every process that it starts.
signal.signal(signal.SIGINT, signal.default_int_handler)

# One worker compiles the CPU kernels while the other takes what needs none of them.
FIRST_FILES = [
    "tests/contract/test_promises.py",
    "tests/gpu/test_interpreter.py",
    "tests/gpu/test_compiled.py",
    "tests/data/",
]


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the tests marked long")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--long"):
        long = [item for item in items if item.get_closest_marker("long")]
        config.hook.pytest_deselected(items=long)
        items[:] = [item for item in items if not item.get_closest_marker("long")]
    items.sort(key=lambda item: [not item.nodeid.startswith(first) for first in FIRST_FILES])


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """The tests neither read nor fill the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCHBUDGET_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def data_file():
    """Return the path of a file under TORCHBUDGET_DATA, or skip the test where it is absent."""

    def find(name):
        path = Path(os.environ.get("TORCHBUDGET_DATA", "/nonexistent"), name).resolve()
        if not path.exists():
            pytest.skip(f"needs {name} under TORCHBUDGET_DATA")
        return path

    return find
