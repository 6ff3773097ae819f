"""`encoder` under [data], with real encoders."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from torchbudget.data import SOURCES, DataError, embed, load
from torchbudget.data.encoders import IMAGE_ENCODER

pytestmark = pytest.mark.long
pytest.importorskip("transformers")
TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture
def no_network():
    """The hub is asked for the encoders."""


def test_a_files_sentences(write):
    texts = [f"my card number {i} was {['lost', 'declined'][i % 2]}" for i in range(8)]
    path = write(pd.DataFrame({"query": texts, "y": [0, 1] * 4}).to_csv(index=False))
    keys = {"path": path, "target": "y", "encoder": TEXT_ENCODER, "test_fraction": 0}
    vectors = embed(texts, TEXT_ENCODER)
    np.testing.assert_array_equal(load("file", **keys, shuffle=False).x, vectors)
    assert load("file", **keys, terms=True).x.shape[1] > vectors.shape[1]
    preparation = SOURCES["file"](**keys).preparation(0, False)
    for rows in (texts, pd.Series(texts), np.array(texts), path):
        np.testing.assert_array_equal(next(preparation.prepare(rows, {}).batches), vectors)
    with pytest.raises(DataError, match="no column of sentences"):
        load("file", **keys | {"path": write("a,y\n1,0\n2,1\n", "b.csv")})


def test_an_image_source_and_later_images(tmp_path, write):
    files = [tmp_path / "set" / name / "0.png" for name in ("cat", "dog")]
    for side, file in zip((20, 31), files, strict=True):
        file.parent.mkdir(parents=True)
        Image.new("RGB", (side, side), (8 * side, 0, 0)).save(file)
    keys = {"dataset": "ImageFolder", "root": tmp_path / "set", "encoder": IMAGE_ENCODER}
    source = SOURCES["torchvision"](**keys, center=True, normalize=True, test_fraction=0)
    x, preparation = source.load().x, source.preparation(0, False)
    listing = write("path\nset/cat/0.png\nset/dog/0.png\n")
    for rows in (x, files, tmp_path / "set", listing, pd.DataFrame({"path": files})):
        np.testing.assert_allclose(next(preparation.prepare(rows, {}).batches), x, atol=1e-5)
    np.testing.assert_allclose(next(preparation.prepare(files[1], {}).batches), x[1:], atol=1e-5)
