"""The plain way to spend that each contestant is set against, on the same model."""

import numpy as np

from torchbudget.sweep.results.ranking import RULES, Ranking

RANDOM = "random"
RANDOM_LABELS = "random-sampler"
# The first of these that a sweep has is the control.
_PLAIN_RULES = {"strategy": [RANDOM], "policy": ["fixed", RANDOM]}
_PLAIN_LEARNERS = {
    "labels": [RANDOM_LABELS],
    "attributes": ["ridge", "lasso", "baseline"],
    "prediction": ["best-subset"],
}


def rule_key(ranking: Ranking, setting: int) -> str | None:
    """Return "strategy" for a pool, "policy" for an Acquirer, and None for any other learner."""
    masks = ranking.is_contestant
    return next((key for key in RULES if key in masks and masks[key][setting]), None)


def is_random(ranking: Ranking) -> np.ndarray:
    """Return a mask of the settings that choose at random what they buy."""
    rules = [ranking.keys[key] == RANDOM for key in RULES if key in ranking.is_contestant]
    return np.any([ranking.keys["learner"] == RANDOM_LABELS, *rules], 0)


def controls_of(ranking: Ranking, setting: int, among: Ranking | None = None) -> np.ndarray:
    """Return the control's best settings on a setting's task, which may include that setting.

    Args:
        among: A ranking with the same numbers for its tasks, to look in instead.
    """
    among, row = among or ranking, ranking.keys.iloc[setting]
    task = ranking.standings["task"].iat[setting]
    wanted = [{"learner": name} for name in _PLAIN_LEARNERS[ranking.family]]
    if rule := rule_key(ranking, setting):
        model = {key: row[key] for key, mask in ranking.is_contestant.items() if mask[setting]}
        same_model = [model | {rule: plain} for plain in _PLAIN_RULES[rule]]
        # Random labels in a stream train another model than a pool's, and so are no control.
        wanted = same_model + wanted * (rule != "strategy")
    found = np.flatnonzero(among.standings["wins"] & (among.standings["task"] == task))
    keys = among.keys.iloc[found]
    for values in wanted:
        if {*values} <= {*keys}:
            matches = np.all([keys[key] == value for key, value in values.items()], 0)
            if matches.any():
                return found[matches]
    return found[:0]
