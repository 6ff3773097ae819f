"""Texts as vectors. A long text is read in windows, whose vectors are averaged."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import normalize

from torchbudget.data.encoders.encoder import SAFELY, Encoder
from torchbudget.data.encoders.images import IMAGE_SUFFIXES
from torchbudget.data.source import DataError

MAX_CHARACTERS = 1_000_000
_LONGEST_WINDOW = 512  # tokens
_BATCH_TOKENS = {"cpu": 256, "cuda": 8192}
_PART_CHARACTERS = 30_000
_POOLINGS = {"mean": "mean_tokens", "cls": "cls_token", "lasttoken": "lasttoken"}


class TextNetwork:
    def __init__(self, encoder: Encoder, device: torch.device) -> None:
        from transformers import AutoTokenizer

        modules = encoder.settings("modules.json") or []
        paths = {module["type"].rpartition(".")[2]: module["path"] for module in modules}
        if others := paths.keys() - {"Transformer", "Pooling", "Normalize"}:
            raise DataError(f"the encoder {encoder.name} has a {min(others)} layer. Use another.")
        self._pooling = _pooling(encoder, paths["Pooling"]) if "Pooling" in paths else "mean"
        self._is_unit, self._device = "Normalize" in paths, device
        with encoder.loading():
            self._tokenizer = AutoTokenizer.from_pretrained(encoder.folder, **SAFELY)
        self._network = encoder.network()[0].to(device)
        stated = (encoder.settings("sentence_bert_config.json") or {}).get("max_seq_length")
        positions = getattr(self._network.config, "max_position_embeddings", None)
        limits = stated, positions, self._tokenizer.model_max_length, _LONGEST_WINDOW
        self._window = min(filter(None, limits))

    @staticmethod
    def checked(items: Sequence[Any], encoder: Encoder) -> list[str]:
        texts = [_text(item, place, encoder) for place, item in enumerate(items)]
        if all(text.lower().endswith(IMAGE_SUFFIXES) for text in texts):
            raise DataError(f"{encoder.name} encodes texts, but these are the names of images.")
        return texts

    @staticmethod
    def digest(text: str) -> bytes:
        return hashlib.sha256(text.encode()).digest()

    @staticmethod
    def in_parts(texts: dict[bytes, str]) -> Iterator[list[bytes]]:
        """Texts of like length go together, so that their batches are full."""
        part, size = [], 0
        for digest in sorted(texts, key=lambda digest: len(texts[digest])):
            part.append(digest)
            if (size := size + len(texts[digest]) + 10) >= _PART_CHARACTERS:
                yield part
                part, size = [], 0
        yield part

    @staticmethod
    def prepared(text: str) -> str:
        return text

    def __call__(self, texts: list[str]) -> Tensor:
        cut = self._tokenizer(
            texts, truncation=True, max_length=self._window, return_overflowing_tokens=True
        )
        windows, owners = cut["input_ids"], torch.tensor(cut["overflow_to_sample_mapping"])
        by_length: dict[int, list[int]] = defaultdict(list)
        for place, window in enumerate(windows):
            by_length[self._padded(len(window))].append(place)
        vectors = torch.empty(len(windows), self._network.config.hidden_size)
        for length, places in by_length.items():
            # A batch's shape follows from the length alone, so no vector depends on its company.
            size = max(_BATCH_TOKENS.get(self._device.type, _BATCH_TOKENS["cpu"]) // length, 1)
            for start in range(0, len(places), size):
                batch = places[start : start + size]
                vectors[batch] = self._encoded([windows[i] for i in batch], size, length)
        weights = torch.tensor([max(len(window), 1) for window in windows])[:, None].double()
        totals = weights.new_zeros(len(texts), 1).index_add_(0, owners, weights)
        means = totals.new_zeros(len(texts), vectors.shape[1])
        means.index_add_(0, owners, vectors * (weights / totals[owners]))
        return (normalize(means) if self._is_unit else means).float()

    def _padded(self, length: int) -> int:
        step = max(2, 2 ** (length.bit_length() - 4))  # wastes an eighth at the most
        return min(-(-max(length, 1) // step) * step, self._window)

    def _encoded(self, windows: list[list[int]], size: int, length: int) -> Tensor:
        pad = self._tokenizer.pad_token_id or 0
        rows = windows + [windows[-1]] * (size - len(windows))
        tokens = torch.tensor([row + [pad] * (length - len(row)) for row in rows]).to(self._device)
        counts = torch.tensor([max(len(row), 1) for row in rows]).to(self._device)
        mask = torch.arange(length, device=self._device) < counts[:, None]
        states = self._network(input_ids=tokens, attention_mask=mask.long()).last_hidden_state
        if self._pooling == "mean":
            pooled = (states * mask[:, :, None]).sum(1) / counts[:, None]
        else:
            place = counts - 1 if self._pooling == "lasttoken" else torch.zeros_like(counts)
            pooled = states.take_along_dim(place[:, None, None], 1)[:, 0]
        return pooled[: len(windows)].cpu()


def _pooling(encoder: Encoder, folder: str) -> str:
    stated = encoder.settings(f"{folder}/config.json") or {}
    for name, flag in _POOLINGS.items():
        if stated.get("pooling_mode") == name or stated.get(f"pooling_mode_{flag}"):
            return name
    raise DataError(f"the encoder {encoder.name} pools by none of {', '.join(_POOLINGS)}.")


def _text(item: Any, place: int, encoder: Encoder) -> str:
    if not isinstance(item, str):
        if pd.isna(item) is True:
            return ""
        kind = "a path" if isinstance(item, PurePath) else f"of type {type(item).__name__}"
        raise DataError(f"{encoder.name} encodes texts, but item {place} is {kind}.")
    if len(item) > MAX_CHARACTERS:
        raise DataError(
            f"text {place} has {len(item):,} characters, and the limit is {MAX_CHARACTERS:,}."
        )
    return item.encode(errors="replace").decode()  # a tokenizer refuses half a surrogate pair
