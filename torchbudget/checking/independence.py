"""Promises 2 and 4: a run depends on its own seed and rows, and so does its failure."""

import torch

from torchbudget.checking.subject import Subject, assert_close, expect, expect_refusal, outcome
from torchbudget.core.learner import PaidValueError


def the_global_generator_is_untouched(subject: Subject) -> None:
    def states() -> list[list[int]]:
        cards = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
        return [state.tolist() for state in (torch.get_rng_state(), *cards)]

    before = states()
    outcome(subject.trained())
    expect(states() == before, "it drew from torch's global generator. Use `uniform` or `coin`.")


def a_seed_gives_the_same_run_in_any_batch(subject: Subject) -> None:
    assert_close(outcome(subject.trained(seed=[3, 7, 9]), [1]), outcome(subject.trained(seed=7)))


def the_stream_may_be_cut_anywhere(subject: Subject) -> None:
    (x, y), pieces = subject.stream(), subject.make()
    for part in (slice(0), slice(1), slice(1, 17), slice(17, 17), slice(17, None)):
        pieces.learn(x[part], y[part])
    assert_close(outcome(pieces), outcome(subject.trained()))


def backends_agree(subject: Subject) -> None:
    learners = subject.make(), subject.make(backend="reference")
    assert_close(*(learner.learn(*subject.stream(), trace=True) for learner in learners))
    assert_close(*map(outcome, learners))
    if not subject.reads_attributes:
        assert_close(*(learner.online_f1 for learner in learners))


def bad_input_is_refused_before_any_change(subject: Subject) -> None:
    (x, y), learner = subject.stream(), subject.make()
    learner.learn(x[:5], y[:5])
    faults: list[tuple[dict[str, object], str]] = [
        ({"x": x[:, 1:]}, f"{subject.n_features} features"),
        ({"x": x[0]}, "rows, features"),
        ({"y": y[1:]}, "y has shape"),
        ({"y": torch.cat([y[:-1], y[:1] * torch.nan])}, "nan"),
        ({"y": ["a"] * len(y)}, "real numbers"),
        ({"y": y * (1 + 1j)}, "real numbers"),
        ({"order": [0, len(x)]}, f"order holds {len(x)}"),
        ({"order": [0, -2]}, "order holds -2"),
        ({"order": [0.5]}, "integers"),
        ({"order": [[0], [1]]}, "2 streams for 3 runs"),
        ({"order": [[0], [1]], "stream": [0, 1, 2]}, "stream holds 2"),
    ]
    for arguments, cause in faults:
        expect_refusal(learner, cause, learner.learn, **{"x": x, "y": y, **arguments})


def a_paid_value_that_is_not_finite_stops_its_run_alone(subject: Subject) -> None:
    (x, y), clean = subject.stream(30), subject.make()
    trace = clean.learn(x, y, trace=True)
    expect("diverged" not in clean.status, "it diverged on rows of unit length.")
    column = int(trace.columns[1, 12, 0]) if subject.reads_attributes else subject.n_features // 2
    for poison in (torch.nan, -torch.inf):
        rows, order = torch.cat([x, x[12:13]]), torch.arange(30).repeat(2, 1)
        rows[30, column], order[1, 12], learner, said = poison, 30, subject.make(), "nothing"
        try:
            learner.learn(rows, torch.cat([y, y[12:13]]), order=order, stream=[0, 1, 0])
        except PaidValueError as error:
            said = str(error)
        expect(f"row 30, column {column} " in said, f"of a paid {poison}, it said {said}.")
        assert_close(outcome(learner, [0, 2]), outcome(clean, [0, 2]))
        expect(learner.examples_seen.tolist() == [30, 12, 30], "the wrong runs stopped.")
        order[0], order[1, :12], order[1, 12] = -1, -1, 12
        learner.learn(x, y, order=order, stream=[0, 1, 0])
        assert_close(outcome(learner), outcome(clean))


def a_run_that_overflows_harms_no_other(subject: Subject) -> None:
    (x, y), clean, learner = subject.stream(30), subject.make(), subject.make()
    clean.learn(x, y)
    learner.learn(torch.stack([x, x * 1e200]), y.expand(2, -1), stream=[0, 1, 0])
    assert_close(outcome(learner, [0, 2]), outcome(clean, [0, 2]))
    expect(learner.status[::2] == clean.status[::2], "another run was marked.")
    is_finite = outcome(learner, [1])["predictions"].isfinite().all()
    expect(is_finite or learner.status[1] == "diverged", "a run that overflowed was not marked.")
