"""Banking77: bank queries of 77 kinds (Casanueva and others, 2020; CC BY 4.0)."""

from functools import partial
from http.client import HTTPException
from pathlib import Path
from typing import Any, Literal
from urllib.request import urlopen

from pydantic import Field, model_validator

from torchbudget.core.files import write_whole
from torchbudget.data.disk import data_root
from torchbudget.data.file import File
from torchbudget.data.source import DataError

URL = "https://raw.githubusercontent.com/PolyAI-LDN/task-specific-datasets/master/banking_data"
_PARTS = ("train", "test")


def _place(part: str) -> Path:
    return data_root(None) / "texts" / f"banking77_{part}.csv"


class Banking77(File):
    """Its two tables, with every key of ``file``. They are downloaded if they are not at hand."""

    source: Literal["banking77"] = "banking77"  # type: ignore[assignment]
    path: Path = Field(default_factory=partial(_place, "train"))
    test_path: Path | None = Field(default_factory=partial(_place, "test"))

    @model_validator(mode="before")
    @classmethod
    def _name_columns(cls, keys: Any) -> Any:
        return {"target": "category", "free_text": ["text"], **keys}

    def fingerprint(self) -> str:
        self._fetch()
        return super().fingerprint()

    def _encoded(self) -> Any:
        self._fetch()
        return super()._encoded()

    def _fetch(self) -> None:
        for part, path in zip(_PARTS, (self.path, self.test_path), strict=True):
            if path == _place(part) and not path.exists():
                try:
                    with urlopen(f"{URL}/{part}.csv", timeout=30) as reply:
                        write_whole(path, reply.read())
                except (OSError, HTTPException) as error:
                    raise DataError(
                        f"Banking77 could not be downloaded ({error}). Save {URL}/{part}.csv as "
                        f"{path}, or set TORCHBUDGET_DATA to a folder that holds it so."
                    ) from error
