from safetensors.torch import load_file

from tests.contract.cases import DEVICE, assert_close, every_backend, every_learner, outcome
from tests.contract.stored_states import fixture, group
from torchbudget.learner import STATE_FORMAT

STORED = {version: load_file(fixture(version)) for version in range(1, STATE_FORMAT + 1)}


@every_learner
@every_backend
def test_a_stored_state_predicts_and_learns_as_it_did(case, backend):
    assert group(STORED[STATE_FORMAT], f"{case}/"), "run python -m tests.contract.stored_states"
    for tensors in STORED.values():
        if state := group(tensors, f"{case}/state/"):
            learner, rest = case.make(backend, seed=0), group(tensors, f"{case}/rest/")
            learner.load_state_dict(state)
            assert_close(outcome(learner), group(tensors, f"{case}/saved/"))
            learner.learn(rest["x"].to(DEVICE), rest["y"].to(DEVICE))
            assert_close(outcome(learner), group(tensors, f"{case}/finished/"))
