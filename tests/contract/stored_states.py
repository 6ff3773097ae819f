"""Add the learners that it lacks to the fixture of the current state format."""

import json
from pathlib import Path

from safetensors.torch import load_file, save_file

from tests.contract.cases import CASES, outcome
from torchbudget.core.saving import STATE_FORMAT


def fixture(version):
    return Path(__file__).with_name(f"format-{version}.safetensors")


def group(tensors, prefix):
    return {key.removeprefix(prefix): v for key, v in tensors.items() if key.startswith(prefix)}


def version_of(state):
    """Return the version of the learner that wrote a state. Format 1 holds version 1."""
    headers = [value for name, value in state.items() if name.rpartition(".")[2] == "learner"]
    return json.loads(bytes(headers[0].tolist()))["version"] if headers else 1


def record(case):
    """Return a state from the middle of a stream, and the outcomes there and at the end."""
    learner, (x, y) = case.make(seed=3), case.stream()
    learner.learn(x[:20], y[:20])
    if not case.reads_attributes:
        for row in x[20:25]:
            learner.ask(row)  # leaves requests pending
    parts = {"state": learner.state_dict(), "saved": outcome(learner)}
    learner.learn(x[25:], y[25:])
    parts |= {"rest": {"x": x[25:], "y": y[25:]}, "finished": outcome(learner)}
    return {
        f"{case}/{part}/{name}": tensor.contiguous().clone()
        for part, tensors in parts.items()
        for name, tensor in tensors.items()
    }


if __name__ == "__main__":
    path = fixture(STATE_FORMAT)
    stored = load_file(path) if path.exists() else {}
    for case in CASES:
        if not group(stored, f"{case}/"):
            stored |= record(case)
    save_file(stored, path)
