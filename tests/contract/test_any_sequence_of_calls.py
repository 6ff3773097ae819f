"""Seeded sequences of every call, against a plain model of the counters and an undisturbed twin."""

import copy
import pickle

import pytest
import torch
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.contract.cases import CASES, N_FEATURES, assert_close, outcome
from torchbudget.checking.state import through_a_file

KINDS = ["aer", "two-phase-aelr", "adaptive-moments", "baseline", "ridge", "uniform-sgd", "band"]
KINDS += ["ssnl", "dkm-perceptron", "ssmd,rate=0.3", "ss,form=dual", "sole,kernel=rbf,classes"]
N_ROWS = 40
spans = st.builds(lambda start, n: slice(start, start + n), st.integers(0, 27), st.integers(0, 12))


class Calls(RuleBasedStateMachine):
    """The twin gets the same data, but is never copied, moved, saved or shared."""

    cap_name = paid_name = ""

    def __init__(self, case):
        super().__init__()
        self.case, (self.x, self.y) = case, case.stream(N_ROWS)
        self.seen = self.paid = 0
        self.cap = 30
        self.pair = [case.make(seed=5, **{self.cap_name: self.cap}) for _ in range(2)]

    @rule(more=st.integers(0, 60))
    def raise_the_cap(self, more):
        self.cap += more
        for learner in self.pair:
            learner.set_budget(**{self.cap_name: self.cap})

    @rule(way=st.sampled_from([copy.copy, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]))
    def copy(self, way):
        self.pair[0] = way(self.pair[0])

    @rule()
    def select(self):
        self.pair[0] = self.pair[0].select([0, 0]).select(1)

    @rule()
    def move(self):
        self.pair[0].to(torch.float16).to(self.x.device, torch.float64).share_memory()

    @rule(n_rows=st.integers(0, N_ROWS))
    def load_into_another(self, n_rows):
        other = self.case.make(seed=0)
        other.learn(self.x[:n_rows], self.y[:n_rows])
        other.ask(*self.x[: not self.case.reads_attributes])
        other.load_state_dict(through_a_file(self.pair[0]))
        self.pair[0] = other

    @rule(span=spans)
    def rewind(self, span):
        state = self.pair[0].state_dict()
        self.pair[0].learn(self.x[span], self.y[span])
        self.pair[0](self.x)
        self.pair[0].load_state_dict(state)

    @invariant()
    def the_counters_and_the_twin_agree(self):
        found, expected = map(outcome, self.pair)
        assert_close(found, expected)
        assert (found["examples_seen"], found[self.paid_name]) == (self.seen, self.paid)
        assert self.paid <= self.cap


class AttributeCalls(Calls):
    cap_name, paid_name = "max_attributes", "attributes_read"

    def pay_for(self, n_rows):
        reads = int(getattr(self.pair[1], "k", N_FEATURES))
        n_paid = min(n_rows, (self.cap - self.paid) // reads)
        self.seen, self.paid = self.seen + n_paid, self.paid + n_paid * reads
        return n_paid

    @rule(span=spans)
    def learn(self, span):
        for learner in self.pair:
            learner.learn(self.x[span], self.y[span])
        self.pay_for(len(self.y[span]))

    @rule()
    def ask(self):
        assert self.pair[0].ask() == self.pair[1].ask()

    @rule(row=st.integers(0, N_ROWS - 1))
    def tell(self, row):
        columns = self.pair[0].ask()
        assert bool(columns) == self.pay_for(1)
        if columns:
            self.pair[0].tell(self.x[row, columns], self.y[row])
            self.pair[1].learn(self.x[row, None], self.y[row, None])


class LabelCalls(Calls):
    cap_name, paid_name = "max_labels", "labels_queried"

    def __init__(self, case):
        super().__init__(case)
        self.waiting = {}

    @rule(span=spans)
    def learn(self, span):
        traces = [learner.learn(self.x[span], self.y[span], trace=True) for learner in self.pair]
        self.seen += len(self.y[span])
        self.paid += int(traces[0].queried.sum())

    @rule(span=spans)
    def teach(self, span):
        for learner in self.pair:
            learner.teach(self.x[span], self.y[span])

    @rule(row=st.integers(0, N_ROWS - 1))
    def ask(self, row):
        request, _ = (learner.ask(self.x[row]) for learner in self.pair)
        assert request.ticket == self.seen
        self.seen, self.paid = self.seen + 1, self.paid + request.wants_label
        self.waiting |= {request.ticket: row} if request.wants_label else {}

    @precondition(lambda self: self.waiting)
    @rule(which=st.integers(0, 9), is_lost=st.booleans())
    def answer(self, which, is_lost):
        row = self.waiting.pop(ticket := list(self.waiting)[which % len(self.waiting)])
        for learner in self.pair:
            learner.forget(ticket) if is_lost else learner.tell(ticket, self.y[row])

    @invariant()
    def requests_stay_pending(self):
        assert self.pair[0].pending == list(self.waiting)


@pytest.mark.parametrize("case", [case for case in CASES if str(case) in KINDS], ids=str)
@pytest.mark.parametrize("n_sequences", [3, pytest.param(25, marks=pytest.mark.long)])
def test_any_sequence_of_calls_keeps_the_counters_true(case, n_sequences):
    machine = AttributeCalls if case.reads_attributes else LabelCalls
    options = settings(max_examples=n_sequences, stateful_step_count=25)
    run_state_machine_as_test(lambda: machine(case), settings=options)
