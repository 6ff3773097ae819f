"""Check a ``[[learners]]`` table against what its class says of itself."""

import itertools
from typing import Any

from torchbudget.core.description import Parameter, Role, describe
from torchbudget.core.errors import UsageError
from torchbudget.core.settings import COUNT, Domain, SettingError
from torchbudget.sweep.drivers import driver_of, our_learners
from torchbudget.sweep.errors import SweepError
from torchbudget.sweep.spec import prices
from torchbudget.sweep.spec.axes import MAX_VALUES, axis, from_range, is_count, is_range
from torchbudget.sweep.spec.names import Names
from torchbudget.sweep.spec.provenance import LearnerInfo
from torchbudget.sweep.spec.settings import Draws
from torchbudget.sweep.spec.writing import NONE, choices, shown
from torchbudget.user_code import probes

_ELSEWHERE = {"n_examples": "Set it under [data].", "seed": "Set `seeds` at the top."}


def find_learner(table: dict[str, Any], place: str, names: Names) -> tuple[str, LearnerInfo]:
    ours, name = our_learners(), table.get("name")
    if isinstance(name, str) and name in ours:
        return name, LearnerInfo.of(ours[name])
    if not isinstance(name, str) or ":" not in name:
        found = f" = {shown(name)}: no such learner" if "name" in table else " is missing"
        raise SweepError(f'{place}.name{found}. {choices(name, ours)} Your own is "module:name".')
    if driver_of(cls := names.value(name, f"{place}.name")) is None:
        raise SweepError(
            f"{place}.name = {shown(name)}: must be a subclass of RuleSampler, AttributeLearner "
            "or another learner."
        )
    if cls in ours.values():
        return describe(cls).name, LearnerInfo.of(cls)
    return name, LearnerInfo.of(cls, names.find(name, f"{place}.name", probes.method)[1])


def learner_axes(
    table: dict[str, Any], place: str, name: str, learner: LearnerInfo, names: Names
) -> tuple[list[dict[str, list[Any]]], LearnerInfo]:
    """Return a table's axes for each choice of its contestants, which bring keys of their own.

    The learner comes back with those keys and contestants added.
    """
    usual, entrants = learner.driver.keys(learner.cls), {}
    for key in learner.having(Role.CONTESTANT):
        where = f"{place}.{key}"
        entrants[key] = axis(table.get(key, usual[key].default), False, where)
        for value in entrants[key]:
            if not isinstance(value, str):
                raise SweepError(f'{where} = {shown(value)}: must be a name, or "module:name".')
            if ":" in value:
                learner = learner.with_contestant(value, *names.find(value, where, probes.method))
    choices_and_keys = []
    for values in itertools.product(*entrants.values()):
        chosen = dict(zip(entrants, values, strict=True))
        try:
            own = learner.driver.contestants_keys(learner.cls, learner.contestants_in(chosen))
        except SettingError as error:
            value = shown(chosen.get(error.name, str(error.value)))
            raise SweepError(f"{place}.{error.name} = {value}: {error.reason}") from None
        except UsageError as error:
            raise SweepError(f"{place}: {error}") from error.__cause__
        learner = learner.with_keys(own)
        choices_and_keys.append((chosen, usual | own))
    known = list(dict.fromkeys(key for _, keys in choices_and_keys for key in keys))
    for key in table:
        if key not in ("name", "samples", *known):
            advice = _ELSEWHERE.get(key) or choices(key, [*known, "samples"])
            raise SweepError(f"{place}.{key}: {name} has no such key. {advice}")
    if (samples := table.get("samples")) is not None and not is_count(samples):
        raise SweepError(f"{place}.samples = {shown(samples)}: must be from 1 to {MAX_VALUES:,}.")
    found = [_axes(table | chosen, place, name, keys) for chosen, keys in choices_and_keys]
    if samples and not any(isinstance(v, Draws) for axes in found for v in axes.values()):
        raise SweepError(
            f"{place}.samples: there is nothing to draw. Give a key a range with no n, "
            "such as {log = [0.1, 100]}. Lists stay axes."
        )
    return found, learner


def _axes(
    table: dict[str, Any], place: str, name: str, keys: dict[str, Parameter]
) -> dict[str, list[Any]]:
    """Return the values of each key, "learner" and the defaults included."""
    axes: dict[str, list[Any]] = {"learner": [name]}
    for key, parameter in keys.items():
        given, where = table.get(key, parameter.default), f"{place}.{key}"
        if is_range(given) and not parameter.is_list:
            values = from_range(given, key, where, _whole_numbers(parameter), table.get("samples"))
        elif parameter.is_list and key in prices.KEYS:
            values = given if prices.is_axis(key, given) else [given]
        else:
            values = axis(given, parameter.is_list, where)
        checked = [_checked(value, key, parameter, where) for value in values]
        axes[key] = Draws(checked) if isinstance(values, Draws) else list(dict.fromkeys(checked))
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
