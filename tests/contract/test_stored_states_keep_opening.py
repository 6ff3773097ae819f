from safetensors.torch import load_file

from tests.contract.cases import DEVICE, assert_close, every_backend, every_learner, outcome
from tests.contract.stored_states import fixture, group, version_of
from torchbudget.core.description import describe
from torchbudget.core.saving import STATE_FORMAT

STORED = {version: load_file(fixture(version)) for version in range(1, STATE_FORMAT + 1)}


def stored(case):
    """Yield the parts of each fixture that has this learner."""
    assert group(STORED[STATE_FORMAT], f"{case}/"), "run python -m tests.contract.stored_states"
    for tensors in STORED.values():
        if group(tensors, f"{case}/state/"):
            yield [
                group(tensors, f"{case}/{part}/") for part in ("state", "saved", "rest", "finished")
            ]


@every_learner
def test_a_stored_state_opens_whole_and_goes_on(case):
    for state, saved, rest, _ in stored(case):
        learner = case.make(seed=0)
        learner.load_state_dict(state)
        found = outcome(learner)
        assert found.pop("predictions").isfinite().all()
        assert_close(found, {name: saved[name] for name in found})
        if not case.reads_attributes:
            (tickets,) = (v for name, v in state.items() if name.endswith("pending_tickets"))
            assert learner.pending == tickets.tolist()
        learner.learn(rest["x"].to(DEVICE), rest["y"].to(DEVICE))
        assert learner.examples_seen.item() == saved["examples_seen"].item() + len(rest["y"])
        assert learner.status != ["diverged"]


@every_learner
@every_backend
def test_a_stored_state_of_this_version_of_its_learner_predicts_as_it_did(case, backend):
    for state, saved, rest, finished in stored(case):
        if version_of(state) == describe(case.cls).version:
            learner = case.make(backend, seed=0)
            learner.load_state_dict(state)
            assert_close(outcome(learner), saved)
            learner.learn(rest["x"].to(DEVICE), rest["y"].to(DEVICE))
            assert_close(outcome(learner), finished)
