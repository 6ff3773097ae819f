"""What ``load`` does with files that are damaged, foreign, old or made up."""

import json
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

import torchbudget as tb
from tests.contract.cases import assert_close, every_learner, outcome
from tests.contract.own_learners import Band
from tests.contract.stored_states import fixture, group
from torchbudget.core.errors import UsageError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.safetensors"


def with_header(state, **changes):
    header = json.loads(bytes(state["learner"].tolist())) | changes
    return state | {"learner": torch.tensor(list(json.dumps(header).encode()), dtype=torch.uint8)}


@every_learner
def test_a_bare_state_of_format_2_builds_its_own_learner(case, path):
    if state := group(load_file(fixture(2)), f"{case}/state/"):
        save_file(state, path)
        by_hand = case.make(seed=0)
        by_hand.load_state_dict(state)
        loaded = tb.load(path, using=[case.cls], device=by_hand.device)
        assert_close(outcome(loaded.double()), outcome(by_hand))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda content: b"", "damaged"),
        (lambda content: content[:-9], "damaged"),
        (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "checksum"),
        (lambda content: b"age,chol\n63,233\n", "no safetensors"),
        (lambda content: b"cos\nsystem\n(S'true'\ntR.", "no safetensors"),
    ],
)
def test_a_damaged_or_foreign_file_is_named_and_left_alone(spoil, cause, path):
    tb.save(tb.SS(3), path)
    path.write_bytes(content := spoil(path.read_bytes()))
    with pytest.raises(UsageError, match=f"state.safetensors.*{cause}"):
        tb.load(path)
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"name": "this:s"}, "using="),
        ({"name": "load"}, "no learner"),
        ({"n_features": 10**8}, "damaged"),
        ({"n_features": 4}, "size mismatch"),
        ({"n_features": "3"}, "damaged"),
        ({"feature_names": ["a"]}, "damaged"),
        ({"coding": [[0, 1, 2], False]}, "damaged"),
        ({"coding": None}, "damaged"),
        ({"options": {"kernel": "cubic", "n_classes": 2}}, "kernel"),
        ({"version": 99}, "newer"),
    ],
)
def test_a_made_up_header_is_refused_and_imports_nothing(changes, cause, path):
    save_file(with_header(tb.SS(3).state_dict(), **changes), path)
    with pytest.raises(UsageError, match=cause):
        tb.load(path)
    assert "this" not in sys.modules


def test_a_state_cannot_ask_for_far_more_memory_than_its_file_takes(path):
    state = tb.SS(30_000, form="dual").state_dict()
    save_file(with_header(state, options={"form": "primal", "n_classes": 2}), path)
    with pytest.raises(UsageError, match=r"7\.20 GB"):
        tb.load(path)


def test_a_users_class_must_be_passed_in_even_under_one_of_our_names(path):
    mine = type("SS", (Band,), {})
    tb.save(mine(3), path)
    with pytest.raises(UsageError, match=r"using=\[SS\]"):
        tb.load(path)
    assert type(tb.load(path, using=[mine])) is mine


def test_other_tensors_are_not_taken_for_a_state(path):
    save_file(torch.nn.Linear(2, 2).state_dict(), path)
    with pytest.raises(UsageError, match="names no learner"):
        tb.load(path)


@pytest.mark.parametrize("move", [lambda: tb.SS(3, device="mps"), lambda: tb.AER(3).to("mps:0")])
def test_mps_is_refused_for_its_lack_of_float64(move):
    with pytest.raises(UsageError, match="float64"):
        move()
