"""A run's random numbers, and taking the best rows in a way that no order of ties can change."""

import torch
from torch import Tensor

from torchbudget.core import philox
from torchbudget.pool.ledger import Ledger

_LAST = torch.iinfo(torch.int64).max


def random_keys(seed: Tensor, n_rows: int) -> Tensor:
    """Return [runs, n_rows], all different: a run's one random order of the whole pool."""
    words = philox.words(seed, torch.zeros_like(seed), n_rows)
    return words * n_rows + torch.arange(n_rows, device=seed.device)


def uniform_draws(ledger: Ledger, seed: Tensor, n: int) -> Tensor:
    """Return [runs, n], new whenever the ledger has grown."""
    return philox.uniform(philox.words(seed, ledger.n_entries + 1, n))


def at_random(ledger: Ledger, seed: Tensor, counts: Tensor, n_rows: int) -> Ledger:
    """Ask for the next rows of the random order."""
    if not counts.any():
        return ledger
    keys = random_keys(seed, n_rows).masked_fill(ledger.is_taken(n_rows), _LAST)
    return ledger.asking(highest(-keys, counts))


def part_of(counts: Tensor, share: Tensor, ledger: Ledger) -> Tensor:
    """Return a share of the next picks, rounded so that it holds over many small batches."""
    entries = ledger.n_entries
    return ((entries + counts) * share + 0.5).long() - (entries * share + 0.5).long()


def highest(scores: Tensor, counts: Tensor, seed: Tensor | None = None) -> Tensor:
    """Return the places of each run's ``counts`` highest scores, padded with -1.

    Ties go by the seed's random order, or with no seed by place.
    """
    n, n_places = int(counts.max()), scores.shape[1]
    top, places = scores.topk(min(n + 1, n_places))
    if len(tied := (top[:, 1:] == top[:, :-1]).any(1).nonzero()[:, 0]):
        order = torch.arange(n_places, device=scores.device).expand(len(tied), -1)
        order = order if seed is None else random_keys(seed[tied], n_places).argsort(stable=True)
        ranked = scores[tied].gather(1, order).argsort(descending=True, stable=True)
        places[tied] = order.gather(1, ranked[:, : places.shape[1]])
    return places[:, :n].masked_fill(torch.arange(n, device=counts.device) >= counts[:, None], -1)
