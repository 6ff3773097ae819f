"""The promises of every learner, as they read for a pool."""

import copy
import gc
import io
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from safetensors.torch import load, load_file, save

from tests.pool.pools import DEVICE, blobs, curve, normed, stories
from torchbudget.pool import PoolSampler, variance

KINDS = {
    "classes": (blobs(spread=2.0), {"n_classes": 3, "audit": 0.2}),
    "margin": (blobs(spread=2.0), {"n_classes": 4, "strategy": "margin"}),
    "random": (blobs(spread=2.0), {"n_classes": 3, "strategy": "random"}),
    "sparse": (stories(), {"n_classes": 2}),
    "real": (curve(), {}),
    "logistic": (blobs(spread=2.0), {"n_classes": 3, "model": "logistic", "audit": 0.2}),
    "coreset": (stories(), {"n_classes": 2, "model": "logistic", "strategy": "coreset"}),
    "network": (blobs(), {"n_classes": 3, "model": normed, "strategy": "badge", "epochs": 4}),
}


@pytest.fixture(params=KINDS)
def case(request):
    (x, y), options = KINDS[request.param]

    def make(seed=(3, 7), **more):
        return PoolSampler(x, seed=seed, **{"device": DEVICE} | options | more)

    return make, x, y.to(DEVICE)


def assert_same(pool, other, x):
    assert torch.equal(pool.ledger_rows, other.ledger_rows)
    torch.testing.assert_close(pool(x), other(x), rtol=1e-9, atol=1e-9)


def test_labels_not_asked_for_have_no_effect(case):
    make, x, y = case
    honest, blinded = make(), make()
    honest.learn(y, 20)
    blinded.learn(honest.labels.nan_to_num(1), 20)
    assert_same(honest, blinded, x)


def test_caps_hold_exactly(case):
    make, x, y = case
    pool = make(seed=0, max_labels=[0, 1, 13])
    pool.learn(y)
    assert pool.labels_queried.tolist() == pool.examples_seen.tolist() == [0, 1, 13]
    assert pool.ask(5).shape == (3, 0)
    assert pool(x).isfinite().all()
    pool.max_labels = [2, 1, 20]
    assert (pool.ask(5) >= 0).sum(1).tolist() == [2, 0, 5]


def test_a_run_is_its_own(case, monkeypatch):
    make, x, y = case
    before = torch.get_rng_state()
    alone, among, tiled = make(7), make([3, 7, 9], max_labels=[4, 30, 17]), make([3, 7, 9])
    alone.learn(y, 30)
    among.learn(y, 30)
    monkeypatch.setattr("torchbudget.pool.kept.TILE_BYTES", {"cpu": 1})
    tiled.learn(y, 10)
    tiled.learn(y, 30)
    assert_same(alone, among.select(1), x)
    assert_same(alone, tiled.select(1), x)
    assert not torch.equal(tiled.ledger_rows[0], tiled.ledger_rows[1])
    assert torch.equal(before, torch.get_rng_state())


def test_a_state_with_batches_outstanding_goes_on_as_the_unbroken_run(case):
    make, x, y = case
    unbroken, loaded = make(), make(seed=(0, 0))
    unbroken.learn(y, 15)
    out = torch.cat([unbroken.ask(4), unbroken.ask(3)], 1)
    loaded.load_state_dict(load(save(unbroken.state_dict())))
    copies = [loaded, copy.deepcopy(unbroken), pickle.loads(pickle.dumps(unbroken))]
    for pool in (unbroken, *copies):
        assert torch.equal(pool.pending, out)
        pool.tell(out, y[out])
        pool.learn(y, 30)
        assert_same(pool, unbroken, x)


def test_a_stored_state_keeps_opening():
    x, y = torch.arange(40.0)[:, None], torch.arange(40) // 20
    pool = PoolSampler(x, 2, seed=[0, 0])
    pool.load_state_dict(load_file(Path(__file__).with_name("format-2.safetensors")))
    assert pool.seed.tolist() == [3, 7]
    assert pool.labels_queried.tolist() == [9, 9]
    assert pool.pending.shape == (2, 3)
    assert (pool(x).argmax(2) == y[:, None]).double().mean() > 0.85


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x: PoolSampler(x.flip(0), 3), "another pool"),
        (lambda x: PoolSampler(x[1:], 3), "n_rows"),
        (lambda x: PoolSampler(x, 4), "n_classes"),
        (lambda x: PoolSampler(x), "n_classes"),
        (lambda x: PoolSampler(x, 3, strategy="random"), "strategy"),
        (lambda x: PoolSampler(x, 3, seed=[0, 1]), "size mismatch"),
    ],
)
def test_another_pools_state_is_refused_and_changes_nothing(change, cause):
    x, y = blobs(40)
    source, other = PoolSampler(x, 3), change(x)
    source.learn(y, 10)
    with pytest.raises(ValueError, match=cause):
        other.load_state_dict(source.state_dict())
    assert not other.labels_queried.any()


@pytest.mark.parametrize(("name", "value"), [("rows", 40), ("rows", 5), ("labels", 3)])
def test_a_damaged_ledger_is_refused(name, value):
    pool = PoolSampler(blobs(40)[0], 3)
    pool.tell([1, 2], [0, 1])
    state = pool.state_dict()
    state[f"ledger_{name}"].fill_(value)
    with pytest.raises(ValueError, match="damaged"):
        pool.load_state_dict(state)


def test_ctrl_c_leaves_whole_batches(monkeypatch):
    x, y = blobs()
    unbroken, broken, greedy = PoolSampler(x, 3), PoolSampler(x, 3), variance.most_informative
    unbroken.learn(y, 40)

    def interrupted(*arguments):
        if broken.examples_seen == 20:
            raise KeyboardInterrupt
        return greedy(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(variance, "most_informative", interrupted)
        with pytest.raises(KeyboardInterrupt):
            broken.learn(y, 40)
    assert (broken.labels_queried, broken.pending.numel()) == (20, 0)
    broken.learn(y, 40)
    assert_same(broken, unbroken, x)


def test_threads_take_turns():
    pool = PoolSampler(blobs()[0], 3, max_labels=35)
    with ThreadPoolExecutor(4) as threads:
        rows = torch.cat(list(threads.map(pool.ask, [5] * 8)), 1)
    assert len(rows.unique()) == rows.numel() == 35


def test_it_behaves_as_a_module():
    x, y = blobs()
    with torch.inference_mode():
        pool = PoolSampler(x, 3)
    with torch.autocast("cpu"):
        pool.learn(y, 20)
    exact = pool(x)
    assert pool.float()(x.float()).dtype == torch.float32
    assert torch.equal(pool(x), exact)
    assert (pool(x[0]).shape, pool(x[:0]).shape) == ((1, 3), (0, 1, 3))
    torch.save(pool.state_dict(), io.BytesIO())
    with pytest.raises(AttributeError, match="not linear"):
        _ = pool.weight


@pytest.mark.long
def test_it_runs_on_a_simulated_card_as_on_the_host(case):
    from scripts.gpu_simulator import simulated_cuda

    make, x, y = case
    host = make()
    host.learn(y, 20)
    with simulated_cuda():
        card = make(seed=[0, 0], device="cuda")
        moved = make().to("cuda")
        card.load_state_dict(moved.state_dict())
        for pool in (card, moved):
            pool.learn(y, 20)
            assert pool(x).device.type == pool.settled().device.type == "cuda"
            torch.testing.assert_close(pool(x).cpu(), host(x).cpu())


def test_a_large_offset_does_not_hide_another_pool_and_the_rows_type_does_not_matter():
    x, y = blobs(40)
    for rows, same in ((x + 1e9, x + 1e9), (x, x.float())):
        source = PoolSampler(rows, 3, model="logistic")
        source.learn(y, 10)
        PoolSampler(same, 3, model="logistic").load_state_dict(source.state_dict())
        with pytest.raises(ValueError, match="another pool"):
            PoolSampler(rows.flip(0), 3, model="logistic").load_state_dict(source.state_dict())


@pytest.mark.parametrize("model", ["auto", "logistic", normed])
def test_it_follows_its_rows_to_a_card_and_leaves_nothing_there(model):
    from scripts.gpu_simulator import simulated_cuda

    x, y = blobs(30)
    keys = {"model": model, "strategy": "coreset"} | ({"epochs": 1} if model is normed else {})
    with simulated_cuda():
        from_host = PoolSampler(x, 3, device="cuda", **keys)
        from_host.tell(rows := from_host.ask(5), y[rows])
        pool = PoolSampler(x.cuda(), 3, **keys)
        assert pool.device.type == pool.ask(5).device.type == pool.predict(x).device.type == "cuda"
        from_host.cpu(), pool.cpu()
        gc.collect()
        assert torch.cuda.memory_allocated() == 0
