"""Check a ``[[learners]]`` table against what its class says of itself."""

from typing import Any

from torchbudget.core.description import Parameter, describe
from torchbudget.core.learner import Learner
from torchbudget.core.settings import COUNT, Domain, SettingError
from torchbudget.sweep.errors import SweepError
from torchbudget.sweep.spec import prices
from torchbudget.sweep.spec.axes import MAX_VALUES, axis, from_range, is_count, is_range
from torchbudget.sweep.spec.catalogue import our_learners, spec_keys
from torchbudget.sweep.spec.names import Names
from torchbudget.sweep.spec.provenance import LearnerInfo
from torchbudget.sweep.spec.settings import Draws
from torchbudget.sweep.spec.writing import NONE, choices, shown

_ELSEWHERE = {"n_examples": "Set it under [data].", "seed": "Set `seeds` at the top."}


def find_learner(table: dict[str, Any], place: str, names: Names) -> tuple[str, LearnerInfo]:
    ours, name = our_learners(), table.get("name")
    if isinstance(name, str) and name in ours:
        return name, LearnerInfo.of(ours[name])
    if not isinstance(name, str) or ":" not in name:
        found = f" = {shown(name)}: no such learner" if "name" in table else " is missing"
        raise SweepError(f'{place}.name{found}. {choices(name, ours)} Your own is "module:name".')
    cls, code = names.find(name, f"{place}.name")
    if not (isinstance(cls, type) and issubclass(cls, Learner)) or cls is Learner:
        raise SweepError(
            f"{place}.name = {shown(name)}: must be a subclass of RuleSampler, AttributeLearner "
            "or another learner."
        )
    if cls in ours.values():
        return describe(cls).name, LearnerInfo.of(cls)
    return name, LearnerInfo.of(cls, code)


def learner_axes(
    table: dict[str, Any], place: str, name: str, learner: LearnerInfo
) -> dict[str, list[Any]]:
    """Return the values of each key, "learner" and the defaults included."""
    assert learner.cls is not None
    keys = spec_keys(learner.cls)
    for key in table:
        if key not in ("name", "samples", *keys):
            advice = _ELSEWHERE.get(key) or choices(key, [*keys, "samples"])
            raise SweepError(f"{place}.{key}: {name} has no such key. {advice}")
    if (samples := table.get("samples")) is not None and not is_count(samples):
        raise SweepError(f"{place}.samples = {shown(samples)}: must be from 1 to {MAX_VALUES:,}.")
    axes: dict[str, list[Any]] = {"learner": [name]}
    for key, parameter in keys.items():
        given, where = table.get(key, parameter.default), f"{place}.{key}"
        if is_range(given) and not parameter.is_list:
            values = from_range(given, key, where, _whole_numbers(parameter), samples)
        elif parameter.is_list and key in prices.KEYS:
            values = given if prices.is_axis(key, given) else [given]
        else:
            values = axis(given, parameter.is_list, where)
        checked = [_checked(value, key, parameter, where) for value in values]
        axes[key] = Draws(checked) if isinstance(values, Draws) else list(dict.fromkeys(checked))
    if samples and not any(isinstance(values, Draws) for values in axes.values()):
        raise SweepError(
            f"{place}.samples: there is nothing to draw. Give a key a range with no n, "
            "such as {log = [0.1, 100]}. Lists stay axes."
        )
    return axes


def _whole_numbers(parameter: Parameter) -> Domain | None:
    if parameter.domain:
        return parameter.domain if parameter.domain.whole else None
    return None if isinstance(parameter.default, float) else COUNT


def _checked(value: Any, key: str, parameter: Parameter, place: str) -> Any:
    if value in (NONE, None) and parameter.default is None:
        return None
    try:
        if parameter.domain is None:
            return _shared_value(key, value, parameter.is_list)
        number = parameter.domain.check(key, None if value == NONE else value)
        return None if value == NONE else (int if parameter.domain.whole else float)(number)
    except (SettingError, OverflowError) as error:
        reason = getattr(error, "reason", "is too large.")
        raise SweepError(f"{place} = {shown(value)}: {reason}") from None


def _shared_value(key: str, value: Any, is_list: bool) -> Any:
    if is_list and key in prices.KEYS:
        return prices.as_setting(key, value)
    if is_list:
        if not isinstance(value, list) or not all(type(item) in (int, float) for item in value):
            raise SettingError(key, value, "must be a list of numbers.")
        return tuple(map(float, value))
    if not isinstance(value, str | int | float):
        raise SettingError(key, value, "must be a word, a number, true or false.")
    return value
