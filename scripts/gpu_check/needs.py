"""What the checks need, found with no import and no download. This uses only Python's library."""

import os
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

MNIST, ENCODER = "MNIST", "sentence-transformers/all-MiniLM-L6-v2"

LEARNING = ("torch", "triton", "numpy", "numba", "safetensors", "psutil", "tqdm")
TESTING = (*LEARNING, "pytest", "hypothesis")
BENCHMARKING = (*LEARNING, "threadpoolctl")
DATA = ("pydantic", "pandas", "pyarrow", "scipy", "sklearn")
SWEEPING = (*LEARNING, *DATA, "tomli_w", "matplotlib", "jinja2")

_PACKAGES = {"sklearn": "scikit-learn", "tomli_w": "tomli-w"}


def _folder(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).expanduser()


def _places() -> dict[str, Path]:
    cache = _folder("XDG_CACHE_HOME", Path("~/.cache"))
    hub = _folder("HF_HUB_CACHE", _folder("HF_HOME", cache / "huggingface") / "hub")
    return {MNIST: _folder("TORCHBUDGET_DATA", cache / "torchbudget"), ENCODER: hub}


def is_there(need: str) -> bool:
    if need == MNIST:
        root = _places()[need]
        return any(any(f.glob("train-images-idx3-ubyte*")) for f in (root, root / "MNIST" / "raw"))
    if need == ENCODER:
        return any(_places()[need].glob(f"models--{need.replace('/', '--')}/*/*/*.safetensors"))
    return find_spec(need) is not None


def lacking(needs: Mapping[str, tuple[str, ...]]) -> dict[str, list[str]]:
    """Return each thing that is missing, with the checks that need it."""
    every = dict.fromkeys(need for own in needs.values() for need in own)
    return {
        need: [name for name, own in needs.items() if need in own]
        for need in every
        if not is_there(need)
    }


def describe(need: str, checks: list[str]) -> str:
    remedies = {
        MNIST: 'set TORCHBUDGET_DATA, or fetch it with tb.data.load("mnist")',
        ENCODER: "tb.data.embed fetches it on first use",
    }
    place = f" in {_places()[need]}" if need in remedies else ""
    remedy = remedies.get(need, f"pip install {_PACKAGES.get(need, need)}")
    return f"Lacks {need}{place}, which costs: {', '.join(checks)} ({remedy})."
