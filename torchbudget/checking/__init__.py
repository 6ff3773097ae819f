"""Run the library's promises against any learner class."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torchbudget.attributes.base import AttributeBuyer
from torchbudget.checking import budgets, independence, state
from torchbudget.checking.subject import Subject
from torchbudget.core.description import describe
from torchbudget.core.learner import Learner
from torchbudget.labels.base import Sampler

PROMISES = {
    1: "budgets are real",
    2: "a run is its own",
    3: "all state is in state_dict()",
    4: "failures are loud and local",
    5: "a learner is always whole",
    6: "a rate is a budget",
    7: "a state knows its learner",
}


class Check(NamedTuple):
    promise: int
    run: Callable[[Subject], None]
    needs: str = ""  # a parameter, without which it does not apply

    def applies_to(self, cls: type[Learner]) -> bool:
        return not self.needs or self.needs in describe(cls).parameters


# Hidden randomness or state would break nearly every check, so those that name them come first.
CHECKS = [
    Check(2, independence.the_global_generator_is_untouched),
    Check(3, state.nothing_is_kept_outside_the_state_dict),
    Check(3, state.a_state_dict_is_a_snapshot_that_can_rewind),
    Check(1, budgets.unpaid_cells_have_no_effect, "max_attributes"),
    Check(1, budgets.the_cap_on_reads_holds, "max_attributes"),
    Check(1, budgets.labels_not_asked_for_have_no_effect, "max_labels"),
    Check(1, budgets.a_decision_does_not_see_its_own_label, "max_labels"),
    Check(1, budgets.the_cap_on_labels_holds_and_predictions_go_on, "max_labels"),
    Check(2, independence.a_seed_gives_the_same_run_in_any_batch),
    Check(2, independence.the_stream_may_be_cut_anywhere),
    Check(2, independence.backends_agree),
    Check(4, independence.bad_input_is_refused_before_any_change),
    Check(4, independence.a_paid_value_that_is_not_finite_stops_its_run_alone),
    Check(4, independence.a_run_that_overflows_harms_no_other),
    Check(5, state.an_interrupted_learner_goes_on_from_examples_seen),
    Check(5, state.sharing_it_with_another_process_changes_nothing),
    Check(5, state.two_threads_take_turns),
    Check(5, state.a_state_that_does_not_fit_is_refused_whole),
    Check(6, budgets.a_rate_holds_on_rows_that_resemble_no_other, "rate"),
    Check(7, state.the_state_of_another_class_or_width_is_refused),
]


def check_learner(cls: type[Learner], *, n_features: int = 7, **options: Any) -> None:
    """Run every promise against a learner class, and raise AssertionError with one that breaks.

    Args:
        n_features: The width of the made-up rows.
        **options: Keywords for the class, such as its parameters or ``device``; one value each.
    """
    if not (isinstance(cls, type) and issubclass(cls, Learner)):
        raise TypeError(f"check_learner takes a learner's class, such as SS, not {cls!r}.")
    if not issubclass(cls, AttributeBuyer | Sampler):
        raise TypeError(
            f"check_learner feeds a stream of rows, which {cls.__name__} does not take."
        )
    for check in CHECKS:
        # A traced function is called only once, which can hide state that it keeps for itself.
        for backend in [{}, {"backend": "reference"}][: 2 if check.promise == 3 else 1]:
            if check.applies_to(cls):
                try:
                    check.run(Subject(cls, options | backend, n_features))
                except AssertionError as error:
                    raise AssertionError(
                        f"{cls.__name__} breaks promise {check.promise}, "
                        f"{PROMISES[check.promise]}. "
                        f"It should hold that {check.run.__name__.replace('_', ' ')}, but: {error}"
                    ) from error
