"""Run the library's promises against any learner class."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torchbudget.attributes.base import AttributeBuyer
from torchbudget.checking import budgets, contract, independence, pools, predictors, state
from torchbudget.checking.pools import PoolSubject
from torchbudget.checking.predictors import PredictorSubject
from torchbudget.checking.subject import Subject
from torchbudget.core.description import describe
from torchbudget.labels.base import Sampler
from torchbudget.pool import PoolSampler, PoolStrategy
from torchbudget.prediction import ReadPolicy
from torchbudget.prediction.base import Predictor

PROMISES = {
    1: "budgets are real",
    2: "a run is its own",
    3: "all state is in state_dict()",
    4: "failures are loud and local",
    5: "a learner is always whole",
    6: "a rate is a budget",
    7: "a state knows its learner",
    8: "every family answers the same calls",
}


class Check(NamedTuple):
    promise: int
    run: Callable[[Subject], None]
    needs: str = ""  # a stream learner's parameter, without which it does not apply
    families: tuple[type[Subject], ...] = (Subject,)

    def applies_to(self, subject: Subject) -> bool:
        if type(subject) not in self.families:
            return False
        return not self.needs or self.needs in describe(subject.cls).parameters


_EVERY = (Subject, PoolSubject, PredictorSubject)
_SUBJECTS = {
    Subject: (AttributeBuyer, Sampler),
    PoolSubject: (PoolSampler, PoolStrategy),
    PredictorSubject: (Predictor, ReadPolicy),
}

# Hidden randomness or state would break nearly every check, so those that name them come first.
CHECKS = [
    Check(2, independence.the_global_generator_is_untouched, families=_EVERY),
    Check(3, state.nothing_is_kept_outside_the_state_dict),
    Check(3, state.a_state_dict_is_a_snapshot_that_can_rewind),
    Check(1, budgets.unpaid_cells_have_no_effect, "max_attributes"),
    Check(1, budgets.the_cap_on_reads_holds, "max_attributes"),
    Check(1, budgets.labels_not_asked_for_have_no_effect, "max_labels"),
    Check(1, budgets.a_decision_does_not_see_its_own_label, "max_labels"),
    Check(1, budgets.the_cap_on_labels_holds_and_predictions_go_on, "max_labels"),
    Check(3, pools.ask_and_tell_give_what_learn_gives, families=(PoolSubject,)),
    Check(1, pools.labels_not_asked_for_have_no_effect, families=(PoolSubject,)),
    Check(1, pools.no_row_is_asked_for_twice_or_past_the_cap, families=(PoolSubject,)),
    Check(1, predictors.unpaid_cells_have_no_effect, families=(PredictorSubject,)),
    Check(1, predictors.no_example_passes_its_reads_or_its_budget, families=(PredictorSubject,)),
    Check(2, independence.a_seed_gives_the_same_run_in_any_batch, families=_EVERY),
    Check(2, independence.the_stream_may_be_cut_anywhere),
    Check(2, independence.backends_agree),
    Check(4, independence.bad_input_is_refused_before_any_change),
    Check(4, independence.a_paid_value_that_is_not_finite_stops_its_run_alone),
    Check(4, independence.a_run_that_overflows_harms_no_other),
    Check(5, state.an_interrupted_learner_goes_on_from_examples_seen),
    Check(5, state.an_interrupted_purchase_is_made_whole_or_not_at_all),
    Check(5, state.sharing_it_with_another_process_changes_nothing),
    Check(5, state.two_threads_take_turns),
    Check(5, state.a_state_that_does_not_fit_is_refused_whole, families=_EVERY),
    Check(6, budgets.a_rate_holds_on_rows_that_resemble_no_other, "rate"),
    Check(7, state.the_state_of_another_class_or_width_is_refused),
    Check(8, contract.predict_gives_the_likeliest_class_as_it_was_coded, families=_EVERY),
    Check(8, contract.what_is_saved_loads_as_it_was_and_goes_on, families=_EVERY),
    Check(8, contract.selected_runs_predict_as_they_did, families=_EVERY),
    Check(8, contract.a_changed_budget_holds_from_then_on, families=_EVERY),
]


def subject_of(cls: type, options: dict[str, Any], n_features: int = 7) -> Subject:
    for kind, bases in _SUBJECTS.items():
        if isinstance(cls, type) and issubclass(cls, bases):
            return kind(cls, options, n_features)
    raise TypeError(
        "check_learner takes the class of a learner, a pool, a strategy, a predictor or a policy, "
        f"such as SS, not {cls!r}."
    )


def check_learner(cls: type, *, n_features: int = 7, **options: Any) -> None:
    """Run every promise against a class, and raise AssertionError with one that breaks.

    Args:
        cls: A stream learner, a pool or a ``PoolStrategy``, a predictor or a ``ReadPolicy``.
        n_features: The width of the made-up rows.
        **options: Keywords for the class, such as its parameters or ``device``; one value each.
    """
    subject = subject_of(cls, options, n_features)
    # A traced function is called only once, which can hide state that it keeps for itself.
    untraced = [subject_of(cls, options | {"backend": "reference"}, n_features)]
    for check in (check for check in CHECKS if check.applies_to(subject)):
        for each in [subject, *untraced * (check.promise == 3 and type(subject) is Subject)]:
            try:
                check.run(each)
            except AssertionError as error:
                raise AssertionError(
                    f"{cls.__name__} breaks promise {check.promise}, {PROMISES[check.promise]}. "
                    f"It should hold that {check.run.__name__.replace('_', ' ')}, but: {error}"
                ) from error
