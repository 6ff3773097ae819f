"""TypiClust (Hacohen, Dekel and Weinshall, 2022)."""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from torchbudget.pool.strategies.sampling import free_sample
from torchbudget.pool.strategy import PoolStrategy

SAMPLE, MOST_CLUSTERS = 2500, 500
_SEEDING_ROWS, _LLOYD_STEPS = 600, 10


class TypiClust(PoolStrategy):
    """Make a cluster for each label so far and to come. From the largest of those that have the
    fewest labels, take the row with the least mean distance to its neighbours there."""

    defaults = {"neighbours": 20}

    @staticmethod
    def picks(
        features: Tensor, labelled: Tensor, uniform: Tensor, n: int, neighbours: Tensor
    ) -> Tensor:
        sample = free_sample(labelled, uniform, max(SAMPLE, 4 * n))
        rows = torch.cat([sample, labelled.nonzero()[:, 0]])
        points, is_free = features[rows] - features[rows[0]], ~labelled[rows]
        n_clusters = min(len(rows) - len(sample) + n, MOST_CLUSTERS)
        clusters = _k_means(points, n_clusters, int(uniform[0] * 2**24))
        sizes = clusters.bincount(minlength=n_clusters)
        n_free, chosen = clusters[is_free].bincount(minlength=n_clusters), []
        for _ in range(n):
            rank = sizes - len(rows) * (sizes - n_free)
            cluster = rank.masked_fill(n_free == 0, -(2**62)).argmax()
            members = (clusters == cluster).nonzero()[:, 0]
            distances = torch.cdist(points[members], points[members]).fill_diagonal_(0)
            near = distances.topk(min(int(neighbours) + 1, len(members)), largest=False).values
            chosen.append(members[near.sum(1).masked_fill(~is_free[members], torch.inf).argmin()])
            is_free[chosen[-1]] = False
            n_free[cluster] -= 1
        return rows[torch.stack(chosen)]


def _k_means(points: Tensor, k: int, seed: int) -> Tensor:
    """Return each point's cluster, by Lloyd's steps from greedy k-means++ on the first points."""
    first = points[: max(_SEEDING_ROWS, 3 * k)]
    distances = torch.cdist(first, first).square_().fill_diagonal_(0)
    generator = torch.Generator().manual_seed(seed)
    draws = torch.rand(k - 1, 2 + k.bit_length(), generator=generator, device="cpu").to(points)
    nearest, seeds = distances[0], [torch.tensor(0)]
    for draw in draws:
        mass = nearest.cumsum(0)
        trials = torch.searchsorted(mass, draw * mass[-1])
        after = distances[trials].minimum(nearest)
        best = after.sum(1).argmin()
        nearest = after[best]
        seeds.append(trials[best])

    centres, clusters = first[torch.stack(seeds)], torch.full((len(points),), -1)
    for _ in range(_LLOYD_STEPS):
        before = clusters
        clusters = centres.square().sum(1).addmm(points, centres.T, alpha=-2).min(1).indices
        if torch.equal(clusters, before):
            break
        sizes = clusters.bincount(minlength=k)
        means = embedding_bag(clusters.argsort(stable=True), points, sizes.cumsum(0) - sizes)
        centres = means.where(sizes[:, None] > 0, centres)
    return clusters
