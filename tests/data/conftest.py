import socket
import tomllib

import pytest

from torchbudget.data import load
from torchbudget.data.starter import starter


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    def refuse(*args, **kwargs):
        pytest.fail("a data test reached for the network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)


@pytest.fixture
def write(tmp_path):
    def write(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read(write):
    """Load a file's content as it stands: no split, and no scaling."""

    def read(content, name="table.csv", **keys):
        raw = {"standardize": False, "constant": False, "normalize": False, "shuffle": False}
        if "test_path" not in keys:
            raw["test_fraction"] = 0
        return load("file", path=write(content, name), **raw | keys)

    return read


@pytest.fixture
def started(write, tmp_path):
    """Return the data of a file's starter spec, the spec's keys, and what ``init`` says."""

    def started(content, name="table.csv", for_samplers=False, **given):
        path = write(content, name)
        text, findings = starter(path, {"target": "sick"} | given, tmp_path / "a.toml")
        keys = tomllib.loads(text)["data"]
        raw = {"path": path, "standardize": False, "test_fraction": 0, "shuffle": False}
        data = load(**keys | raw, for_samplers=for_samplers)
        return data, keys, "\n".join(findings)

    return started
