"""What the "module:name" entries of one spec stand for."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torchbudget.sweep.errors import SweepError
from torchbudget.sweep.spec.writing import shown
from torchbudget.user_code import finding
from torchbudget.user_code.digest import digest


@dataclass
class Names:
    folder: Path
    importing: bool
    given: dict[str, Any]  # the objects of a dict spec
    _values: dict[str, Any] = field(default_factory=dict)
    _digests: dict[str, str] = field(default_factory=dict)

    def value(self, name: str, place: str) -> Any:
        """Return a user's class or function."""
        if name not in self._values:
            try:
                value = self.given.get(name) or finding.resolve(
                    name, self.folder, importing=self.importing
                )
            except finding.UserCodeError as error:
                raise SweepError(f"{place} = {shown(name)}: {error}") from error.__cause__
            if not callable(value):
                raise SweepError(f"{place} = {shown(name)}: must name a class or a function.")
            self._values[name] = value
        return self._values[name]

    def find(self, name: str, place: str) -> tuple[Any, str]:
        """Return it with the digest of its code."""
        value = self.value(name, place)
        if name not in self._digests:
            # A function's body may import what lies beside the spec.
            with finding.beside(self.folder if self.importing else None):
                self._digests[name] = digest(value)
        return value, self._digests[name]
