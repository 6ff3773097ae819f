import gzip
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_digits
from torchvision import datasets

from torchbudget.data import SOURCES, DataError, load
from torchbudget.data.builtin.mnist import FILES
from torchbudget.data.disk import data_root


def rows_of(*parts):
    return sorted(tuple(row) for part in parts for row in part.tolist())


def write_idx(folder, *, packed=True, brightness=0):
    """Write 12 + 6 images of 2 × 2 pixels, each filled with its row number."""
    folder.mkdir(parents=True, exist_ok=True)
    pixels = (np.arange(18, dtype=np.uint8) + brightness).repeat(4).reshape(18, 2, 2)
    labels = np.arange(18, dtype=np.uint8) % 3
    for name, array in zip(
        FILES, (pixels[:12], labels[:12], pixels[12:], labels[12:]), strict=True
    ):
        data = (
            struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape) + array.tobytes()
        )
        path = folder / (name if packed else name.removesuffix(".gz"))
        path.write_bytes(gzip.compress(data) if packed else data)


def test_a_pairs_second_class_is_positive():
    pixels, labels = load_digits(return_X_y=True)
    data = load("digits", classes=[5, 3])
    assert (data.task, data.class_names) == ("binary", ("5", "3"))
    for sign, digit in ((1, 3), (-1, 5)):
        found = rows_of(data.x[data.y == sign], data.x_test[data.y_test == sign])
        assert found == rows_of(pixels[labels == digit] / 16)


def test_digits_default_to_ten_classes_and_one_split():
    first, second = load("digits", 0), load("digits", 1)
    assert (first.task, len(first.x), len(first.x_test)) == ("multiclass", 1438, 359)
    assert torch.equal(first.x_test, second.x_test)
    assert not SOURCES["digits"]().splits_by_seed
    assert load("digits", classes=[7, 2, 4]).y.unique().tolist() == [0, 1, 2]


def test_all_pairs_expand():
    tasks = SOURCES["digits"](classes="all-pairs", center=True).expand()
    assert len({task.columns()["classes"] for task in tasks}) == 45
    assert tasks[0].columns()["classes"] == "0,1"
    assert all(task.center for task in tasks)


def test_a_random_split_parts_all_rows_by_seed():
    whole = load("digits", classes=[3, 5], test_fraction=0)
    a, again, b = (load("digits", seed, classes=[3, 5], test_fraction=0.1) for seed in (1, 1, -2))
    assert whole.x_test is None
    assert len(a.x_test) == round(0.1 * len(whole.x))
    assert rows_of(a.x, a.x_test) == rows_of(whole.x)
    assert torch.equal(a.x, again.x)
    assert not torch.equal(a.x, b.x)


def test_a_cap_keeps_nested_random_rows_or_the_first():
    few, more = (load("digits", 4, n_examples=n).x for n in (20, 50))
    assert (len(few), len(more)) == (20, 50)
    assert set(rows_of(few)) < set(rows_of(more))
    assert not torch.equal(few, load("digits", 5, n_examples=20).x)
    assert torch.equal(load("digits", 4, n_examples=20, shuffle=False).x, load("digits").x[:20])


def test_centring_is_fitted_on_training_rows_and_noted():
    raw = load("digits", n_examples=30)
    data = load("digits", n_examples=30, center=True, normalize=True)
    expected = raw.x_test - raw.x.mean(0)
    torch.testing.assert_close(data.x_test, expected / expected.norm(dim=1, keepdim=True))
    assert "outside the attribute budget" in data.notes[0]
    assert raw.notes == ()


@pytest.mark.parametrize(
    ("folder", "packed"), [("MNIST/raw", True), (".", True), ("MNIST/raw", False)]
)
def test_mnist_is_read_in_place(tmp_path, folder, packed):
    write_idx(tmp_path / folder, packed=packed)
    before = sorted(tmp_path.rglob("*"))
    data = load("mnist", root=tmp_path, classes=[0, 2])
    assert (data.x_test[:, 0] * 255).round().tolist() == [12, 14, 15, 17]
    assert data.y_test.tolist() == [-1, 1, -1, 1]
    assert sorted(tmp_path.rglob("*")) == before


def test_the_fingerprint_follows_the_pixels_not_the_place(tmp_path):
    write_idx(tmp_path / "a")
    write_idx(tmp_path / "b", packed=False)
    a, b = (SOURCES["mnist"](root=tmp_path / name) for name in "ab")
    assert b.fingerprint() == a.fingerprint()
    assert a.columns() == b.columns()
    write_idx(tmp_path / "a", brightness=100)
    assert a.fingerprint() != b.fingerprint()


def test_absent_mnist_is_downloaded(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.MNIST, "download", lambda self: fake_download(self.raw_folder))

    def fake_download(folder):
        write_idx(Path(folder))
        write_idx(Path(folder), packed=False)

    assert len(load("mnist", root=tmp_path / "new").x) == 12
    assert sorted(path.name for path in tmp_path.rglob("*") if path.is_file()) == sorted(FILES)


def test_a_failed_download_says_where_to_put_which_files(tmp_path, monkeypatch):
    def offline(self):
        raise RuntimeError("no route")

    monkeypatch.setattr(datasets.MNIST, "download", offline)
    with pytest.raises(DataError, match="no route") as caught:
        load("mnist", root=tmp_path)
    assert all(part in str(caught.value) for part in (*FILES, str(tmp_path / "MNIST" / "raw")))


def test_a_truncated_mnist_file_is_named(tmp_path):
    write_idx(tmp_path)
    path = tmp_path / FILES[2]
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(DataError, match=f"{FILES[2]} is damaged"):
        load("mnist", root=tmp_path)


def test_the_root_falls_back_to_the_environment_then_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("TORCHBUDGET_DATA", str(tmp_path / "data"))
    assert data_root(tmp_path / "mine") == tmp_path / "mine"
    assert data_root(None) == tmp_path / "data"
    monkeypatch.delenv("TORCHBUDGET_DATA")
    assert data_root(None) == tmp_path / "torchbudget"


def test_real_mnist(data_file):
    root = data_file("MNIST").parent
    data = load("mnist", root=root, classes=[3, 5])
    assert (data.x.shape, len(data.x_test)) == ((11_552, 784), 1_902)
    assert (data.x.min(), data.x.max()) == (0, 1)
    pooled = load("mnist", 3, root=root, classes=[3, 5], test_fraction=0.1)
    assert (len(pooled.x), len(pooled.x_test)) == (12_109, 1_345)


def test_torchvision_reads_a_set_with_a_train_switch(tmp_path):
    write_idx(tmp_path / "FashionMNIST" / "raw", packed=False)
    data = load("torchvision", dataset="FashionMNIST", root=tmp_path, classes=[0, 1])
    assert data.class_names == ("T-shirt/top", "Trouser")
    assert (data.x_test[:, 0] * 255).round().tolist() == [12, 13, 15, 16]


def test_torchvision_reads_a_set_with_named_splits(tmp_path, monkeypatch):
    from scipy.io import savemat

    for split, n_rows in (("train", 6), ("test", 2)):
        arrays = {"X": np.zeros((4, 4, 3, n_rows), np.uint8), "y": np.arange(n_rows)[:, None] % 2}
        savemat(tmp_path / f"{split}_32x32.mat", arrays)
    monkeypatch.setattr(datasets.SVHN, "download", lambda self: None)
    monkeypatch.setattr(datasets.SVHN, "_check_integrity", lambda self: True)
    data = load("torchvision", dataset="SVHN", root=tmp_path)
    assert (data.x.shape, data.x_test.shape, data.task) == ((6, 48), (2, 48), "binary")


def test_a_folder_of_images_is_resized_and_split(tmp_path):
    for colour in ("blue", "red"):
        (tmp_path / colour).mkdir()
        for size in range(3, 8):
            Image.new("RGB", (size, size), colour).save(tmp_path / colour / f"{size}.png")
    keys = {"dataset": "ImageFolder", "root": tmp_path}
    with pytest.raises(DataError, match="image_size"):
        load("torchvision", **keys)
    data = load("torchvision", image_size=2, **keys)
    assert (data.class_names, len(data.x), len(data.x_test)) == (("blue", "red"), 8, 2)
    assert data.x[data.y == 1][0].tolist() == [1] * 4 + [0] * 8
    assert load("torchvision", image_size=2, grayscale=True, **keys).x.shape[1] == 4


@pytest.mark.parametrize(
    ("dataset", "message"),
    [("utils", "no such class"), ("EMNIST", "variant"), ("CIFAR10", "neither read.*no route")],
)
def test_torchvision_faults_are_named(tmp_path, monkeypatch, dataset, message):
    def offline(self):
        raise OSError("no route")

    monkeypatch.setattr(datasets.CIFAR10, "download", offline)
    with pytest.raises(DataError, match=message):
        load("torchvision", dataset=dataset, root=tmp_path)
