import pytest
import torch

from tests.contract.cases import (
    N_FEATURES,
    N_ROWS,
    every_attribute_learner,
    every_backend,
    every_learner,
    every_sampler,
)


@every_learner
def test_a_raised_cap_holds_from_then_on(case):
    name, counter = (
        ("max_attributes", "attributes_read")
        if case.reads_attributes
        else ("max_labels", "labels_queried")
    )
    options = {} if case.reads_attributes else {"warmup": 100}
    learner, (x, y) = case.make(**{name: 0}, **options), case.stream(100)
    learner.learn(x, y)
    learner.set_budget(**{name: [0, 84, 84]})
    learner.learn(x, y)
    assert getattr(learner, counter).tolist() == [0, 84, 84]
    loaded = case.make(**options)
    loaded.load_state_dict(learner.state_dict())
    setattr(loaded, name, 84)
    loaded.learn(x, y)
    assert getattr(loaded, counter).tolist() == [84, 84, 84]
    for refused in ({name: -1}, {name: [1, 2]}, {"seed": 1}):
        with pytest.raises(ValueError, match=f"^{next(iter(refused))} = "):
            loaded.set_budget(**refused)


@every_attribute_learner
def test_every_example_is_charged_in_full(case):
    learner = case.make()
    x, y = case.stream()
    learner.learn(torch.zeros_like(x), y)
    reads = getattr(learner, "k", N_FEATURES)
    assert (learner.attributes_read == N_ROWS * reads).all()
    learner.learn(x, y)
    assert learner.weight.count_nonzero() > 0


@every_sampler
@every_backend
def test_rows_of_zeros_cost_nothing_unless_every_label_is_taken(case, backend):
    if case.options.get("kernel") == "rbf":
        pytest.skip("under the RBF kernel the origin is a point like any other")
    x, y = case.stream(20)
    x[::2] = 0
    queried = case.make(backend).learn(x, y, trace=True).queried
    assert (queried[:, ::2] == (case.name in ("rls", "sop", "perceptron"))).all()
