import pytest
import safetensors.torch

from tests.contract.cases import (
    assert_close,
    assert_identical,
    every_attribute_learner,
    every_backend,
    every_learner,
    every_sampler,
    outcome,
)


@every_attribute_learner
@every_backend
def test_fetching_gives_what_learn_gives_and_asks_for_each_cell_once(case, backend):
    x, y = case.stream()
    learnt, fetched = (case.make(backend, seed=7, max_attributes=130) for _ in range(2))
    columns = learnt.learn(x, y, trace=True).columns[0]
    cells = []

    def fetch(row, wanted):
        cells.extend((row, column) for column in wanted)
        return x[row, wanted]

    fetched.learn_by_fetching(fetch, y)
    assert_close(outcome(fetched), outcome(learnt))
    paid = {(row, c) for row, read in enumerate(columns.tolist()) for c in read if c >= 0}
    assert sorted(cells) == sorted(paid)
    assert fetched.ask() == []


@every_attribute_learner
def test_a_failing_callback_leaves_the_state_whole(case):
    x, y = case.stream(20)
    unbroken, broken = case.make(seed=7), case.make(seed=7)
    unbroken.learn(x, y)

    def until_row_nine(row, columns):
        if row == 9:
            raise TimeoutError
        return x[row, columns]

    with pytest.raises(TimeoutError):
        broken.learn_by_fetching(until_row_nine, y)
    before, wanted = broken.state_dict(), broken.ask()
    with pytest.raises(ValueError, match="expected"):
        broken.tell([0.0] * (len(wanted) + 1), 1.0)
    with pytest.raises(ValueError, match=f"column {wanted[0]} "):
        broken.tell([float("nan")] * len(wanted), 1.0)
    assert_identical(broken.state_dict(), before)
    broken.learn_by_fetching(lambda row, columns: x[row, columns], y, range(9, 20))
    assert_close(outcome(broken), outcome(unbroken))


@every_sampler
@every_backend
def test_prompt_answers_give_what_learn_gives(case, backend):
    x, y = case.stream()
    learnt, asked = case.make(backend, seed=7), case.make(backend, seed=7)
    trace = learnt.learn(x, y, trace=True)
    requests = []
    for row, label in zip(x, y.tolist(), strict=True):
        requests.append(request := asked.ask(row))
        if request.wants_label:
            asked.tell(request.ticket, label)
    assert_close(outcome(asked), outcome(learnt))
    assert [request.wants_label for request in requests] == trace.queried[0].tolist()
    mistakes = sum(r.prediction != label for r, label in zip(requests, y.tolist(), strict=True))
    assert mistakes == learnt.online_mistakes.item()


@every_sampler
def test_pending_requests_count_against_the_cap_and_survive_a_save(case):
    x, y = case.stream(12)
    learner = case.make(seed=7, warmup=12, max_labels=5)
    assert [learner.ask(row).wants_label for row in x] == [True] * 5 + [False] * 7
    loaded = case.make(seed=0)
    loaded.load_state_dict(safetensors.torch.load(safetensors.torch.save(learner.state_dict())))
    assert loaded.pending == [0, 1, 2, 3, 4]
    for module in (learner, loaded):
        module.forget(1)
        for ticket in (3, 0, 4):
            module.tell(ticket, y[ticket])
    assert loaded.pending == [2]
    assert loaded.labels_queried.item() == 5
    assert loaded.examples_stored.item() > 0
    assert_identical(outcome(loaded), outcome(learner))
    for ticket in (3, 1, 8):
        with pytest.raises(ValueError, match=f"ticket {ticket} is not pending"):
            loaded.tell(ticket, y[ticket])
    with pytest.raises(ValueError, match=r"0\.5"):
        loaded.tell(2, 0.5)
    assert loaded.pending == [2]


@every_learner
def test_asking_needs_a_single_run(case):
    row = [] if case.reads_attributes else [case.stream(1)[0][0]]
    with pytest.raises(ValueError, match="holds 3"):
        case.make().ask(*row)
