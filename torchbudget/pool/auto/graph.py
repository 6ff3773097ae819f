"""The graph of nearest neighbours, and the functions that vary least along its edges."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchbudget.core import philox
from torchbudget.pool.auto.sparse import Sparse

N_NEIGHBOURS = 16
N_EIGENVECTORS = 100
_NODES_AN_EIGENVECTOR = 8
_SPARE_VECTORS = 20  # the last few of a subspace converge slowly
_FILTER_DEGREES = (4, 12, 16, 16)
_QUERIES = 256  # at a time, so that their similarities stay in cache


class Neighbours(NamedTuple):
    nodes: Tensor  # [rows, k], the nearest first
    distances: Tensor  # [rows, k], squared

    def weights(self) -> Tensor:
        """Return weights that sum to 1 and fall to 0 at the last, where ties are then harmless."""
        beyond = self.distances - self.distances[:, :1]
        weights = (-2.5 * beyond / beyond.mean(1, keepdim=True).clamp_min(1e-12)).exp()
        weights = weights - weights[:, -1:] + 1e-12
        return weights / weights.sum(1, keepdim=True)

    def mean(self, values: Tensor) -> Tensor:
        """Return the weighted mean of the neighbours' values [nodes, q]."""
        n_rows, k = self.nodes.shape
        starts = k * torch.arange(n_rows + 1, device=values.device)
        return Sparse(starts, self.nodes.flatten(), self.weights().flatten(), len(values)).times(
            values
        )


def nearest(points: Tensor, nodes: Tensor) -> Neighbours:
    """Find each point's nearest nodes. Both are rows of unit length."""
    k, single = min(N_NEIGHBOURS + 1, len(nodes)), nodes.float().T.contiguous()
    found, distances = [], []
    for part in points.split(_QUERIES):
        # Which of equally near nodes comes last is of no weight; the order of the others is fixed.
        near = (part.float() @ single).topk(k, sorted=False).indices.sort(1).values
        squared, order = (nodes[near] - part[:, None]).square_().sum(2).sort(dim=1, stable=True)
        found.append(near.gather(1, order))
        distances.append(squared)
    return Neighbours(torch.cat(found), torch.cat(distances))


def smooth_functions(own: Neighbours) -> Tensor:
    """Return [nodes, q]: the Laplacian's lowest eigenvectors, the smoothest scaled up most.

    ``own`` holds each node's neighbours, itself first.
    """
    n_nodes = len(own.nodes)
    wanted = min(N_EIGENVECTORS, n_nodes // _NODES_AN_EIGENVECTOR)
    if wanted < 2:
        return own.distances.new_zeros(n_nodes, 1)
    edges, root = _normalised_edges(own)
    values, vectors = _top_eigenvectors(edges, wanted)
    roughness = (1 - values).clamp_min(0)
    scale = (roughness + roughness[wanted // 10] + 1e-4) ** -0.75
    functions = vectors / root[:, None] * scale
    return functions - functions.mean(0)


def fixed_noise(n_rows: int, n_columns: int, device: torch.device) -> Tensor:
    """Return uniform noise about 0 that no seed changes: a pool's features serve every run."""
    rows = torch.arange(n_rows, device=device)
    return philox.uniform(philox.words(rows.new_zeros(()), rows, n_columns)) - 0.5


def _normalised_edges(own: Neighbours) -> tuple[Sparse, Tensor]:
    """Return the symmetric weights, each over the roots of its ends' degrees, and those roots."""
    n_nodes = len(own.nodes)
    others = Neighbours(own.nodes[:, 1:], own.distances[:, 1:])
    heads = torch.arange(n_nodes, device=own.nodes.device).repeat_interleave(others.nodes.shape[1])
    ends = torch.stack([heads, others.nodes.flatten()])
    weights = others.weights().flatten().repeat(2)
    edges = Sparse.of_entries(ends.flatten(), ends.flip(0).flatten(), weights, n_nodes, n_nodes)
    root = edges.row_sums(edges.values).sqrt()
    return edges._replace(values=edges.values / (root[edges.rows] * root[edges.columns])), root


def _top_eigenvectors(matrix: Sparse, wanted: int) -> tuple[Tensor, Tensor]:
    """Iterate on a subspace through Chebyshev filters. The spectrum lies within [-1, 1].

    Lanczos stalls on the repeated eigenvalues of a graph in many pieces; this has a fixed cost.
    """
    size = min(wanted + _SPARE_VECTORS, matrix.n_rows)
    vectors, cut = fixed_noise(matrix.n_rows, size, matrix.values.device), 0.5
    for degree in _FILTER_DEGREES:
        centre, radius = (cut - 1) / 2, (cut + 1) / 2
        before, vectors = vectors, (matrix.times(vectors) - centre * vectors) / radius
        for _ in range(degree - 1):
            after = matrix.times(vectors).sub_(vectors, alpha=centre).mul_(2 / radius).sub_(before)
            before, vectors = vectors, after
        vectors = torch.linalg.qr(vectors).Q.contiguous()
        values, turn = torch.linalg.eigh(vectors.T @ matrix.times(vectors))
        vectors, cut = vectors @ turn, max(float(values[0]), 0.5)
    return values[-wanted:].flip(0), vectors[:, -wanted:].flip(1)
