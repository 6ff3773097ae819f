"""What the "module:name" entries of one spec stand for."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torchbudget.sweep.errors import SweepError
from torchbudget.sweep.spec.writing import shown
from torchbudget.user_code import finding, modules, probes
from torchbudget.user_code.digest import digest, files_behind, former_digest


@dataclass
class Names:
    folder: Path
    importing: bool
    given: dict[str, Any]  # the objects of a dict spec
    # In a directory of format 2, code keeps its former digest until it is edited. This maps the
    # digest that it had when first met to that one.
    former_digests: dict[str, str] | None = None
    _values: dict[str, Any] = field(default_factory=dict)
    _digests: dict[str, str] = field(default_factory=dict)

    def in_reach(self) -> AbstractContextManager[None]:
        """A function's body may import what lies beside the spec."""
        return finding.beside(self.folder if self.importing and self._values else None)

    def value(self, name: str, place: str) -> Any:
        """Return a user's class or function, as its files now read."""
        if name not in self._values:
            try:
                value = self.given.get(name) or finding.resolve(
                    name, self.folder, importing=self.importing
                )
                if not callable(value):
                    raise finding.UserCodeError("must name a class or a function.")
                self._values[name] = value
                if self.importing:
                    with self.in_reach(), finding.running(name.partition(":")[0]):
                        modules.run_edited(files_behind(value), if_unsure=False)
            except finding.UserCodeError as error:
                raise SweepError(f"{place} = {shown(name)}: {error}") from error.__cause__
            self._values[name] = modules.current(value)
        return self._values[name]

    def find(
        self, name: str, place: str, probe: Callable[[Any], Any] = probes.metric
    ) -> tuple[Any, str]:
        """Return it with the digest of its code."""
        value, met = self.value(name, place), self.former_digests
        if name not in self._digests:
            with self.in_reach(), finding.running(name.partition(":")[0]):
                former = None if met is None else former_digest(value)
                code = digest(value, probe)
                modules.record(files_behind(value))  # of those that its body has now imported
            if met is not None and former and former not in met.values():
                met.setdefault(code, former)
            self._digests[name] = (met or {}).get(code, code)
        return value, self._digests[name]
