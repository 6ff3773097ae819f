"""The manual's Python examples on the simulated card, with ``device="cuda"`` wherever it fits."""

import ast
import builtins

import pytest
from sklearn.base import BaseEstimator

import torchbudget as tb
from scripts.gpu_simulator import simulated_cuda
from tests import test_docs
from torchbudget.core.runs import Runs

PAGES = [page for page in test_docs.PAGES if "```python" in page.read_text()]


def device_keyword(function):
    """OneVsRest takes the device of the sampler that it is given."""
    if isinstance(function, type):
        is_estimator = issubclass(function, BaseEstimator) and "torchbudget" in function.__module__
        takes_one = is_estimator or (issubclass(function, Runs) and function is not tb.OneVsRest)
    else:
        takes_one = function in (tb.run_sweep, tb.load, tb.data.embed)
    return {"device": "cuda"} if takes_one else {}


def with_device(code):
    tree = ast.parse(code)
    for node in list(ast.walk(tree)):
        if isinstance(node, ast.Call) and "device" not in [key.arg for key in node.keywords]:
            name = ast.unparse(node.func)
            if name.replace(".", "").isidentifier() and (
                name.startswith("tb.") or name[0].isupper()
            ):
                keyword = ast.parse(f"device_keyword({name})", mode="eval").body
                node.keywords.append(ast.keyword(None, keyword))
    return ast.unparse(tree)


@pytest.mark.long
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_on_a_card(page, tmp_path, monkeypatch, data_file):
    blocks = [
        (language, with_device(code) if language == "python" else code)
        for language, code in test_docs.blocks(page)
    ]
    while blocks[-1][0] != "python":  # commands run in other processes, which have no card
        blocks.pop()
    monkeypatch.setattr(test_docs, "blocks", lambda _: blocks)
    monkeypatch.setattr(builtins, "device_keyword", device_keyword, raising=False)
    with simulated_cuda() as counts:
        test_docs.test_examples_run(page, tmp_path, monkeypatch, data_file)
    assert not counts.unordered
