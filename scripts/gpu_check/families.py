"""Run what stands beside the stream learners on the host and on a card, and compare.

A card must give the same answer twice. It rounds otherwise than the host, and one other pick
changes all later ones, so a share of its predictions may differ. The simulated card's may not.
"""

import gc
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

import torchbudget as tb
from scripts.gpu_check import cards, needs

Case = Callable[[str], Tensor]  # takes a device, and returns whole numbers
Cases = Iterator[tuple[str, Case]]

_LEAST_AGREEMENT = 0.85
_WIDTH, _N_CLASSES = 12, 3


def _rows(device: str, n_classes: int = _N_CLASSES) -> tuple[Tensor, Tensor]:
    """Return clusters, with copies among the rows and among the columns, which make ties."""
    generator = torch.Generator().manual_seed(0)
    y = torch.arange(200) % n_classes
    x = torch.randn(len(y), _WIDTH, generator=generator, dtype=torch.float64)
    x[:, :n_classes] += 4 * torch.eye(n_classes)[y]
    x[:, -1] = x[:, 0]
    return torch.cat([x, x[:40]]).to(device), torch.cat([y, y[:40]]).to(device)


def _after_a_move(thing: Any, x: Tensor, *pool: Tensor) -> Tensor:
    """Return its predictions, having checked that it follows its rows, saves, and moves away."""
    found = thing.predict(x)
    assert thing.device == found.device == x.device, f"rows on {x.device}, it on {thing.device}"
    with tempfile.TemporaryDirectory() as folder:
        tb.save(thing, path := Path(folder, "saved.safetensors"))
        loaded = tb.load(path, *pool, using=[_network, _Dense, _Cheap], device=x.device)
    assert torch.equal(loaded.predict(x), found), "it predicts otherwise once saved and loaded"
    _MOVED.append(thing.cpu())
    return found


_MOVED: list[Any] = []  # kept alive, to show that they hold nothing on the card


def _network(n_features: int, n_classes: int) -> nn.Module:
    return nn.Sequential(nn.Linear(n_features, 16), nn.ReLU(), nn.Linear(16, n_classes))


class _Dense(tb.PoolStrategy):
    @staticmethod
    def scores(probabilities: Tensor, features: Tensor) -> Tensor:
        return (1 - probabilities.amax(1)) * (features @ features.mean(0)).abs()


class _Cheap(tb.ReadPolicy):
    @staticmethod
    def scores(gains: Tensor, prices: Tensor) -> Tensor:
        return gains / prices**2


def pools() -> Cases:
    from torchbudget.pool.strategies import STRATEGIES

    def label(device: str, is_sparse: bool = False, **options: Any) -> Tensor:
        x, y = _rows(device)
        rows = x.to_sparse_csr() if is_sparse else x
        pool = tb.PoolSampler(rows, _N_CLASSES, seed=range(3), **options)
        pool.learn(y, 24, 8)
        return _after_a_move(pool, x, rows)

    yield "auto", label
    yield "auto, sparse rows", partial(label, is_sparse=True)
    for name in STRATEGIES:
        yield f"{name}, logistic", partial(label, strategy=name, model="logistic")
    yield "a user's strategy", partial(label, strategy=_Dense)
    yield "a user's network", partial(label, strategy="badge", model=_network, epochs=20, lr=0.03)


def predictors() -> Cases:
    prices = 1.0 + torch.arange(_WIDTH) % 3

    def acquire(device: str, is_quantity: bool = False, **options: Any) -> Tensor:
        x, y = _rows(device)
        if is_quantity:
            found = _after_a_move(tb.Acquirer(x, x[:, 0] - x[:, 1], k=3, task="regression"), x)
            return found.round()
        return _after_a_move(tb.Acquirer(x, y, **options), x)

    def linear(device: str, cls: Any) -> Tensor:
        x, y = _rows(device, 2)
        ridge = tb.Ridge(_WIDTH)
        ridge.learn(x, 2 * y - 1)
        return _after_a_move(cls(ridge, x, k=[2, 5]), x)

    yield "Acquirer", partial(acquire, k=[2, 4])
    yield "Acquirer, losses", partial(acquire, prices=prices, losses=100 * (1 - torch.eye(3)))
    yield "Acquirer, a quantity", partial(acquire, is_quantity=True)
    for name, policy in {"fixed": "fixed", "random": "random", "a user's": _Cheap}.items():
        yield f"Acquirer, {name} policy", partial(acquire, prices=prices, budget=6, policy=policy)
    yield "BestSubset", partial(linear, cls=tb.BestSubset)
    yield "EarlyExit", partial(linear, cls=tb.EarlyExit)


def estimators() -> Cases:
    def fit(device: str, name: str, **options: Any) -> Tensor:
        x, y = (part.numpy() for part in _rows("cpu"))
        options["backend"] = "reference" if device == "cpu" else "auto"  # nothing to compile
        estimator = getattr(tb.sklearn, name)(device=device, random_state=0, **options).fit(x, y)
        assert estimator.learner_.device.type == device
        return torch.as_tensor(estimator.predict(x)).double().round()

    for name in tb.sklearn.__all__:
        options = {"rate": 0.3} if name.startswith("Selective") else {"k": 4}
        yield name, partial(fit, name=name, **options)


def embed() -> Cases:
    texts = ["The card was declined.", "My payment failed.", "A dog barks.", "The puppy howled."]

    def nearest(device: str) -> Tensor:
        with mock.patch.dict("os.environ", TORCHBUDGET_CACHE="off", HF_HUB_OFFLINE="1"):
            x = tb.data.embed(texts, needs.ENCODER, device=device, progress=False)
        assert x.device.type == device
        return (x @ x.T).fill_diagonal_(-torch.inf).argmax(1)

    yield "texts", nearest


def sweeps() -> Cases:
    data = {"source": "digits", "classes": [3, 5], "center": True, "normalize": True}

    def sweep(device: str | None, n_seeds: int, learner: dict[str, Any]) -> Tensor:
        spec = {"seeds": n_seeds, "curve": 2, "validation": 0, "data": data, "learners": [learner]}
        with tempfile.TemporaryDirectory() as out:
            results = tb.run_sweep(spec, out, device=device, progress=False)
        assert set(results["status"]) == {"ok"}
        return torch.tensor((results["test_error"] < 0.25).tolist())

    def own_choice(device: str) -> Tensor:
        # Enough work for the card to get a trial, whose verdict is logged.
        learner = {
            "name": "aer",
            "k": 32,
            "radius": 8,
            "lam": torch.linspace(0.1, 0.3, 200).tolist(),
        }
        return sweep(device if device == "cpu" else None, 16, learner)

    yield "its own choice of device", own_choice
    pool = {"name": "pool-sampler", "model": "logistic", "strategy": ["margin"], "max_labels": 20}
    for learner in pool, {"name": "acquirer", "k": 2}, {"name": "best-subset", "k": 4}:
        yield str(learner["name"]), partial(sweep, n_seeds=1, learner=learner)


def compare(case: Case, card: str) -> str:
    expected = case("cpu")
    with cards.in_place(card):
        first = case("cuda").cpu()  # also sets up the libraries' workspaces, which stay
        gc.collect()
        held, start = torch.cuda.memory_allocated(), time.perf_counter()
        assert torch.equal(case("cuda").cpu(), first), "the card gave two answers"
        seconds = time.perf_counter() - start
        gc.collect()
        assert torch.cuda.memory_allocated() <= held, "after .cpu() it still holds card memory"
    agreement = float((first == expected).double().mean())
    least = 1 if card == "simulated" else _LEAST_AGREEMENT
    assert agreement >= least, f"only {agreement:.1%} of its predictions are the host's"
    return f"{agreement:.1%} as on the host, in {seconds:.2f} s"


FAMILIES = {cases.__name__: cases for cases in (pools, predictors, estimators, embed, sweeps)}


def main(family: str, card: str) -> int:
    warnings.filterwarnings("ignore", "Sparse CSR")
    failed = []
    for name, case in FAMILIES[family]():
        try:
            print(f"{name}: {compare(case, card)}", flush=True)
        except Exception:  # the other cases are still worth the visit to a card
            print(f"{name}: FAILED\n{traceback.format_exc()}", flush=True)
            failed.append(name)
    print(f"Failed: {'; '.join(failed) or 'none'}.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
