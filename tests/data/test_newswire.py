import io
import tarfile
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn import datasets

from torchbudget.data import SOURCES, DataError, load


def story(date, topics, body):
    topics = "".join(f"<D>{topic}</D>" for topic in topics)
    text = f"<TEXT><BODY>{body}</BODY></TEXT>" if body else "<TEXT>unprocessed</TEXT>"
    places = "<PLACES><D>usa</D></PLACES>"
    return f"<REUTERS><DATE>{date}</DATE><TOPICS>{topics}</TOPICS>{places}{text}</REUTERS>\n"


@pytest.fixture
def root(tmp_path):
    page = (
        story(" 2-APR-1987  09:00:00.5&#5;F", ["oil"], "barrel barrel price")
        + story("27-MAR-1987 10:00:00.00", ["oil", "grain"], "wheat price &lt;X> the 12")
        + story("28-MAR-1987 10:00:00.00", [], "wheat wheat")
        + story("29-MAR-1987 10:00:00.00", ["grain"], "")
        + story("27-MAR-1987 09:59:59.99", ["tin"], "wheat barrel café &lt;Y> the 12")
    ).encode("latin-1")
    (tmp_path / "reuters").mkdir()
    with tarfile.open(tmp_path / "reuters" / "reuters21578.tar.gz", "w:gz") as archive:
        member = tarfile.TarInfo("reut2-000.sgm")
        member.size = len(page)
        archive.addfile(member, io.BytesIO(page))
    return tmp_path


def test_stories_come_by_date_as_unit_log_tf_idf(root):
    data = load("reuters21578", root=root, topics="grain")
    assert data.feature_names == ("barrel", "price", "wheat")
    counts = torch.tensor([[1, 0, 1], [0, 1, 1], [1 + np.log(2), 1, 0]], dtype=torch.float64)
    torch.testing.assert_close(data.x.to_dense(), counts / counts.norm(dim=1, keepdim=True))
    assert data.y.tolist() == [-1, 1, -1]
    assert (data.x.layout, data.x_test, data.shuffle) == (torch.sparse_csr, None, False)


def test_topics_expand_by_frequency_or_by_name(root):
    def names(topics):
        tasks = SOURCES["reuters21578"](root=root, topics=topics).expand()
        return [task.columns()["topics"] for task in tasks]

    assert names(2) == ["oil", "grain"]
    assert names(["tin", "oil"]) == ["tin", "oil"]
    with pytest.raises(DataError, match="only 3 topics"):
        names(4)
    with pytest.raises(DataError, match=r"'grains'\. Try grain"):
        names(["grains"])
    with pytest.raises(DataError, match="2 tasks"):
        load("reuters21578", root=root, topics=2)


def test_a_stream_can_be_cut_short_or_split(root):
    assert load("reuters21578", root=root, topics="oil", n_examples=2).y.tolist() == [-1, 1]
    data = load("reuters21578", root=root, topics="oil", test_fraction=0.3)
    assert (len(data.y), len(data.y_test)) == (2, 1)


def test_an_absent_or_damaged_archive_is_named(root):
    with pytest.raises(DataError, match=r"as .*elsewhere/reuters/reuters21578\.tar\.gz"):
        load("reuters21578", root=root / "elsewhere")
    archive = root / "reuters" / "reuters21578.tar.gz"
    archive.write_bytes(archive.read_bytes()[:200])
    with pytest.raises(DataError, match="is damaged"):
        load("reuters21578", root=root)


def test_real_reuters(data_file):
    tasks = SOURCES["reuters21578"](root=data_file("reuters").parent).expand()
    assert [task.columns()["topics"] for task in tasks[:3]] == ["earn", "acq", "money-fx"]
    assert len(tasks) == 10
    assert tasks[0].load().x.shape == (11_305, 16_697)


def test_rcv1_from_multi_label_files(write):
    train = write("0,2 1:0.6 5:0.8\n2 2:1\n 3:1\n", "train.svm")
    data = load("rcv1", path=train, test_path=write("0 4:1\n", "test.svm"), topics=[0])
    assert (data.y.tolist(), data.y_test.tolist()) == ([1, -1, -1], [1])
    assert (data.x.shape, data.x_test.col_indices().tolist()) == ((3, 47_236), [3])
    assert load("rcv1", path=train, topics=1).class_names[1] == "2"


def test_rcv1_from_the_fetcher_keeps_the_first_stories(tmp_path, monkeypatch):
    corpus = SimpleNamespace(
        data=sparse.csr_array(np.eye(4)),
        target=sparse.csr_array([[0, 1], [1, 1], [1, 0], [1, 0]]),
        target_names=np.array(["C11", "GCAT"], object),
    )
    monkeypatch.setattr(datasets, "fetch_rcv1", lambda data_home, n_retries: corpus)
    data = load("rcv1", root=tmp_path, topics=1, n_examples=2)
    assert (data.class_names[1], data.y.tolist(), data.x.shape) == ("GCAT", [1, 1], (2, 4))
    assert SOURCES["rcv1"]().n_examples == 40_000
    assert len({SOURCES["rcv1"](root=tmp_path, n_examples=n).fingerprint() for n in (2, 3)}) == 2


def test_rcv1_says_what_to_do_offline(tmp_path, monkeypatch):
    def offline(**keys):
        raise OSError("no route")

    monkeypatch.setattr(datasets, "fetch_rcv1", offline)
    with pytest.raises(DataError, match=r"(?s)no route.*LIBSVM"):
        load("rcv1", root=tmp_path)


def test_real_rcv1_sample(data_file):
    data = load("rcv1", path=data_file("rcv1/rcv1_sample_train.svm.gz"), topics=1)
    assert data.x.shape == (3_000, 47_236)
    assert data.x.values().square().sum().item() == pytest.approx(3_000, rel=0.01)
