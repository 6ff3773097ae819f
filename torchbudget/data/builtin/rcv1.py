"""RCV1, through scikit-learn's fetcher or from multi-label LIBSVM files."""

import functools
from http.client import HTTPException
from pathlib import Path
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import model_validator

from torchbudget.data.builtin.newswire import NewswireSource, Stories
from torchbudget.data.disk import (
    READ_FAULTS,
    FileStamp,
    data_root,
    digest_arrays,
    digest_files,
    stamp,
)
from torchbudget.data.keys import Count
from torchbudget.data.source import DataError

N_TERMS = 47_236


class RCV1(NewswireSource):
    """The first stories of RCV1-v2 (Lewis, Yang, Rose and Li, 2004), as unit-norm log TF-IDF."""

    path_keys: ClassVar[frozenset[str]] = frozenset({"root", "path", "test_path"})

    source: Literal["rcv1"] = "rcv1"
    root: Path | None = None
    path: Path | None = None
    test_path: Path | None = None
    n_examples: Count | None = 40_000

    @model_validator(mode="after")
    def _check_files(self) -> Self:
        if self.test_path and not self.path:
            raise ValueError("test_path needs path, the file of training stories")
        return self

    def fingerprint(self) -> str:
        if self.path:
            return digest_files(self.path, self.test_path)
        stories = self._stories()
        topics = np.array([" ".join(sorted(names)) for names in stories.topics], "S")
        indices = (part.astype(np.int64) for part in (stories.x.indptr, stories.x.indices))
        return digest_arrays(*indices, stories.x.data, topics)

    def _stories(self) -> Stories:
        if self.path:
            return _read(*(stamp(path) for path in (self.path, self.test_path) if path))
        return _fetch(data_root(self.root), self.n_examples)


@functools.lru_cache(maxsize=1)
def _read(*files: FileStamp) -> Stories:
    from torchbudget.data.reading.libsvm import read_libsvm

    x, labels, sizes, _ = read_libsvm([file.path for file in files], multilabel=True)
    x.resize(x.shape[0], max(x.shape[1], N_TERMS))
    topics = [frozenset(f"{label:.15g}" for label in row) for row in labels]
    note = f"RCV1 stories from {files[0].path.name}, whose topics are numbered."
    return Stories(x, topics, sum(sizes[1:]), notes=(note,))


@functools.lru_cache(maxsize=1)
def _fetch(root: Path, n_stories: int | None) -> Stories:
    """Keep only the stories needed: the whole corpus takes over 700 MB."""
    from sklearn import datasets

    try:
        corpus = datasets.fetch_rcv1(data_home=root, n_retries=1)
    except (*READ_FAULTS, HTTPException) as error:
        raise DataError(
            f"scikit-learn could neither read RCV1 in {root / 'RCV1'} nor download it ({error}).\n"
            "Run sklearn.datasets.fetch_rcv1(data_home=...) on a machine with a network and copy "
            "its RCV1 folder there, or set `path` to a multi-label LIBSVM file."
        ) from error
    x, target = corpus.data[:n_stories], corpus.target[:n_stories].tocsr()
    names = np.asarray(corpus.target_names, str)
    topics = [
        frozenset(names[row].tolist()) for row in np.split(target.indices, target.indptr[1:-1])
    ]
    return Stories(x, topics, notes=(f"The first {len(topics):,} stories of RCV1.",))
