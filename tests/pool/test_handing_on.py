"""A pool's model, saved with no row; an embedding beside terms; and the classes' names."""

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import load_file
from scipy import sparse

import torchbudget as tb
from tests.pool.pools import blobs
from torchbudget.core.errors import UsageError
from torchbudget.pool.auto import compact


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(pool):
    pool.to_model().save("model.safetensors")
    return tb.load_model("model.safetensors")


def texts(n_rows=400):
    """Return embeddings that show one class, terms that show another, and both classes."""
    random = np.random.default_rng(0)
    topic, keyword = random.integers(0, 2, (2, n_rows))
    vectors = random.normal(size=(n_rows, 64)) + 0.6 * topic[:, None]
    terms = 0.5 * (random.random((n_rows, 300)) < 0.01)
    terms[:, 0] = 0.5 * keyword
    return sparse.csr_array(np.c_[vectors / 8, terms]), topic, keyword


def test_no_row_can_be_read_back_from_a_model():
    flags = torch.rand(160, 24, generator=torch.Generator().manual_seed(0)).round().double()
    pool = tb.PoolSampler(flags, 2)
    pool.learn(flags[:, 0], 20)
    model, arrays = saved(pool), load_file("model.safetensors")
    assert (model.predict(flags) == pool.predict(flags)[:, 0].numpy()).mean() > 0.95
    mapping = pool.bound_model.described.mapping
    rows = mapping.sphere(mapping.columns(flags)).numpy()
    assert (arrays["margins.centres"] @ rows.T).max() < 0.95
    assert compact._groups(torch.tensor(rows)).bincount().min() >= 10
    for name, array in arrays.items():
        assert len(flags) not in array.shape, name


def test_no_figure_of_a_column_is_one_rows_cell():
    x = torch.randn(200, 6, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    x[:, 3:] = (3 * x[:, 3:]).exp()
    pool = tb.PoolSampler(x, 2)
    pool.learn(x[:, 0] > 0, 20)
    saved(pool)
    figures = np.concatenate([a.ravel() for a in load_file("model.safetensors").values()])
    assert not np.isin(figures, x.numpy()).any()


@pytest.mark.parametrize("kind", ["auto", "logistic"])
def test_a_saved_model_has_the_pools_probabilities(kind):
    x, y = blobs(600, spread=1.5)
    frame = pd.DataFrame(x.numpy()).add_prefix("test ")
    pool = tb.PoolSampler(frame[:300], classes=["a", "b", "c"], model=kind, seed=[0, 1])
    pool.learn(np.array(list("abc"))[y[:300]], 30)
    pool.to_model(1).save("model.safetensors")
    model = tb.load_model("model.safetensors")
    chances = model.predict_proba(frame[300:].iloc[:, ::-1])
    apart = np.abs(chances - pool.predict_proba(frame[300:])[:, 1].numpy()).mean()
    assert apart < (0.02 if kind == "auto" else 1e-6)
    assert model.predict(frame[300:]).tolist() == model.classes[chances.argmax(1)].tolist()


def test_a_model_replaces_only_a_model(tmp_path):
    pool = tb.PoolSampler(blobs(40)[0], 3)
    saved(pool), saved(pool)
    tb.save(pool, "model.safetensors")
    with pytest.raises(UsageError, match="left as it is"):
        saved(pool)


def test_the_labels_choose_between_an_embedding_and_terms():
    x, topic, keyword = texts()
    pool = tb.PoolSampler(x[:300], 2, seed=[0, 0])
    pool.learn(np.stack([topic, keyword])[:, :300], 40, batch=20)
    truth = np.stack([topic, keyword], 1)[300:]
    assert ((pool.predict(x[300:]).numpy() == truth).mean(0) > 0.9).all()
    assert (saved(pool).predict(x[300:]) == topic[300:]).mean() > 0.9


def test_names_give_a_first_model_and_the_labels_set_their_weight():
    x, y = blobs(300)
    names = torch.stack([x[y == place].mean(0) for place in range(3)])
    good, wrong = (tb.PoolSampler(x, 3, class_rows=rows) for rows in (names, names.roll(1, 0)))
    assert (good.predict(x)[:, 0] == y).double().mean() > 0.9
    plain = tb.PoolSampler(x, 3)
    for pool in wrong, plain:
        pool.tell(range(20), y[:20])
    torch.testing.assert_close(wrong(x), plain(x))


def test_a_row_is_left_out_rightly_beside_names():
    x, y = blobs(60, spread=2.5)
    pool = tb.PoolSampler(x, 3, class_rows=x[[y.tolist().index(place) for place in range(3)]])
    pool.tell(range(12), y[:12])
    fit = pool.fitted()
    guess = fit._trust[0] * fit.features.guess.margins[:12]
    rows, reg = fit.fit.rows.dense[0], fit.setting[0, 4]
    gram, rest = rows @ rows.T, (fit.targets.values[0] - guess)[1:]
    duals = torch.linalg.solve(gram[1:, 1:] + reg * torch.eye(11), rest)
    torch.testing.assert_close(fit._left_out[0, 0], guess[0] + gram[0, 1:] @ duals)


@pytest.mark.long
def test_a_saved_model_of_mnist_is_within_half_a_point(data_file):
    data = tb.data.load("mnist", root=data_file("MNIST").parent)
    pool = tb.PoolSampler(data.x[:20_000], 10)
    pool.learn(data.y[:20_000], 100)
    own, kept = pool.predict(data.x_test)[:, 0].numpy(), saved(pool).predict(data.x_test)
    truth = data.y_test.numpy()
    assert (kept == truth).mean() > (own == truth).mean() - 0.005
