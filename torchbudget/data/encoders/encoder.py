"""Find an encoder's files, on the Hugging Face hub or in a folder, and load its network."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from torchbudget.data.disk import FileStamp, digest_files, stamp
from torchbudget.data.source import DataError

IMAGE_ENCODER = "facebook/dinov2-small"

# No pickled weights and no code are ever fetched.
_FILES = ("*.json", "*.txt", "*.model", "model*.safetensors")
SAFELY: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}


@dataclass(frozen=True)
class Encoder:
    """One revision of an encoder, whose files are on this machine."""

    name: str  # on the hub, or a folder's full path
    revision: str | None  # the hub's commit
    digest: str  # of its files, wherever they lie
    folder: Path

    @classmethod
    def named(cls, name: "str | os.PathLike[str] | Encoder") -> "Encoder":
        """Take a folder, or a name on the hub, which may end in ``@revision``."""
        if isinstance(name, Encoder):
            return name
        if not find_spec("transformers"):
            raise DataError(
                "encoders need the extra `encoders`. In torchbudget's folder, run: "
                'pip install ".[encoders]"'
            )
        if (folder := Path(name).expanduser()).is_dir():
            return cls._in(folder.absolute(), str(folder.absolute()), None)
        if not isinstance(name, str) or folder.is_absolute() or name.startswith("."):
            raise DataError(f"the encoder {name} is not a folder on this machine.")
        name, _, revision = name.partition("@")
        folder = _downloaded(name, revision or None)
        return cls._in(folder, name, folder.name)

    @classmethod
    def recorded(cls, record: dict[str, Any], name: str | None = None) -> "Encoder":
        """Return the encoder of a ``record``, or the copy of it that ``name`` gives."""
        found = cls.named(name or "@".join(filter(None, (record["name"], record["revision"]))))
        if found.digest != record["digest"]:
            raise DataError(
                f"this model takes the vectors of {record['name']} as it was when the model was "
                f"made, and the files of {found.name} are other ones."
            )
        return found

    def record(self) -> dict[str, Any]:
        """Return what a saved model keeps of its encoder."""
        return {"name": self.name, "revision": self.revision, "digest": self.digest}

    @property
    def takes_images(self) -> bool:
        return (self.folder / "preprocessor_config.json").exists()

    def settings(self, file: str) -> Any:
        """Return one of its JSON files, or None."""
        path = self.folder / file
        with self.loading():
            return json.loads(path.read_bytes()) if path.exists() else None

    def network(self) -> tuple[Any, bool]:
        """Return the network, and whether it has a trained pooling layer."""
        import torch
        from transformers import AutoModel

        # transformers fills missing weights from the global generator.
        with self.loading(), torch.random.fork_rng(devices=[]):
            options: dict[str, Any] = SAFELY | {"use_safetensors": True, "dtype": torch.float32}
            network, report = AutoModel.from_pretrained(
                self.folder, output_loading_info=True, **options
            )
        if lacking := sorted(key for key in report["missing_keys"] if "pooler" not in key):
            raise DataError(f"the encoder {self.name} lacks weights, such as {lacking[0]}.")
        network = network.get_encoder() if network.config.is_encoder_decoder else network
        return network.eval(), not report["missing_keys"]

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Keep transformers quiet, and turn its failures into one line."""
        from transformers.utils import logging

        level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:
            raise DataError(f"cannot load the encoder {self.name}: {_cause(error)}") from error
        finally:
            logging.set_verbosity(level)
            if has_bars:
                logging.enable_progress_bar()

    @classmethod
    def _in(cls, folder: Path, name: str, revision: str | None) -> Self:
        if not (folder / "config.json").exists() or not any(folder.glob(_FILES[-1])):
            raise DataError(
                f"the encoder {name} needs config.json and model.safetensors, and lacks one. "
                "Weights in other forms are not read, since they can run code."
            )
        patterns = (*_FILES, "*Pooling/config.json")
        paths = sorted(path for pattern in patterns for path in folder.glob(pattern))
        return cls(name, revision, _digest(tuple(map(stamp, paths))), folder)


def _downloaded(name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import are_progress_bars_disabled as are_hidden
    from huggingface_hub.utils import disable_progress_bars, enable_progress_bars

    were_hidden = are_hidden()
    if not were_hidden:
        disable_progress_bars()
    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=list(_FILES)))
    except Exception as error:  # each release of the client has its own classes for these
        raise DataError(
            f"the encoder {name} is no folder, and the Hugging Face hub is out of reach or does "
            f"not have it ({type(error).__name__}). Check the name, or give a folder that holds it."
        ) from error
    finally:
        if not were_hidden:
            enable_progress_bars()


@lru_cache(8)
def _digest(files: tuple[FileStamp, ...]) -> str:
    return hashlib.sha256(digest_files(*(file.path for file in files)).encode()).hexdigest()[:32]


def _cause(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
