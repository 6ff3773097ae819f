"""Prices, panels, free columns and losses, which a spec may give by a table's own names.

A setting must be one plain value, so all but a list of numbers is kept as its TOML text.
"""

import tomllib
from collections.abc import Mapping
from typing import Any

from torchbudget.core.settings import SettingError
from torchbudget.data.reading.options import plain
from torchbudget.sweep.spec.writing import NONE, choices, literal

KEYS = ("prices", "panels", "free", "losses")
_SHAPES = {
    "prices": "must be a list of numbers, or a table by column such as {age = 1, chol = 7.3}.",
    "panels": 'must be a list of [columns, fee], such as [[["chol", "fbs"], 2.1]].',
    "free": "must be a list of columns.",
    "losses": "must be a row for each true class, such as [[0, 1], [5, 0]], or those by name.",
}


def is_axis(key: str, value: Any) -> bool:
    if not isinstance(value, list):
        return False
    if key == "panels":
        return any(item in ([], NONE) or _are(_is_panel, item) for item in value)
    if key == "losses":
        return not _are(_are_numbers, value)
    return any(isinstance(item, list | dict) for item in value)


def as_setting(key: str, value: Any) -> tuple[float, ...] | str:
    if _are(_is_number, value) and (key in ("prices", "free") or not value):
        return tuple(map(float, value))
    if key == "prices" and _are_by_name(value):
        return literal({name: float(value[name]) for name in sorted(value)})
    if key == "panels" and _are(_is_panel, value):
        return literal([[columns, float(fee)] for columns, fee in value])
    if key == "free" and _are(_is_column, value):
        return literal(value)
    if key == "losses" and _are(_are_numbers, value):
        return literal([list(map(float, row)) for row in value])
    if key == "losses" and isinstance(value, dict) and _are(_are_by_name, [*value.values()]):
        return literal(value)
    raise SettingError(key, value, _SHAPES[key])


def as_arguments(
    settings: Mapping[str, Any], columns: Mapping[str, range], n_features: int
) -> dict[str, Any]:
    """Return these keys as a learner takes them.

    A priced column that has several features, as a one-hot one does, becomes a panel of its own.
    """
    found = {key: as_given(settings[key]) for key in KEYS if settings.get(key)}
    spellings = {plain(name): own for name, own in columns.items()} | dict(columns)

    def features(key: str, given: Any) -> list[Any]:
        numbers: list[Any] = []
        for column in given:
            if not isinstance(column, str):
                numbers.append(int(column) if float(column).is_integer() else column)
            elif own := spellings.get(column) or spellings.get(plain(column)):
                numbers += own
            else:
                advice = choices(column, columns) if columns else "Its columns have only numbers."
                reason = f"the data has no column {literal(column)} to learn from. {advice}"
                raise SettingError(key, settings[key], reason)
        return numbers

    panels = [(features("panels", given), fee) for given, fee in found.get("panels", ())]
    if "free" in found:
        found["free"] = features("free", found["free"])
    if isinstance(by_name := found.get("prices"), dict):
        found["prices"] = [0.0] * n_features
        covered = {*found.get("free", ()), *(n for numbers, _ in panels for n in numbers)}
        for name, price in by_name.items():
            if len(numbers := features("prices", [name])) == 1:
                found["prices"][numbers[0]] = price
            else:
                panels.append((numbers, price))
            covered.update(numbers)
        if left := [name for name, own in columns.items() if not covered.issuperset(own)]:
            reason = f"has no price for {literal(left[0])}. Give one, make it free, or drop it."
            raise SettingError("prices", settings["prices"], reason)
    return found | ({"panels": panels} if panels else {})


def as_given(setting: tuple[float, ...] | str) -> Any:
    """Undo ``as_setting``."""
    return tomllib.loads(f"value = {setting}")["value"] if isinstance(setting, str) else setting


def _are(test: Any, values: Any) -> bool:
    return isinstance(values, list | tuple) and all(map(test, values))


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _are_numbers(values: Any) -> bool:
    return _are(_is_number, values)


def _are_by_name(values: Any) -> bool:
    return isinstance(values, dict) and _are_numbers([*values.values()])


def _is_column(value: Any) -> bool:
    return type(value) in (int, str)


def _is_panel(value: Any) -> bool:
    is_pair = isinstance(value, list) and len(value) == 2
    return is_pair and _are(_is_column, value[0]) and _is_number(value[1])
