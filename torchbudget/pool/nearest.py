"""Each row's squared distance to the nearest that its run has taken."""

import torch
from torch import Tensor

from torchbudget.pool.kept import Kept
from torchbudget.pool.ledger import packed

_CHUNK_CELLS = 2**21


def nearest_taken(features: Tensor, taken: Tensor, runs: list[int], kept: Kept) -> Tensor:
    """Return [runs, rows] for the ledger's rows [runs, n].

    Features [rows, width] never change, so only the rows taken since the last call are measured.
    """
    if features.dim() == 3:
        pairs = zip(features, taken.split(1), strict=True)
        return torch.cat([_measured(own, rows) for own, rows in pairs])
    keys = [rows[rows >= 0].tobytes() for rows in taken.numpy(force=True)]
    known = features.new_full((len(runs), len(features)), torch.inf)
    new = taken.clone()
    for place, run in enumerate(runs):
        key, parts = kept.get("nearest", run)
        if parts and keys[place].startswith(key):
            known[place], new[place, : len(key) // taken.itemsize] = parts[0], -1
    known = known.minimum(_measured(features, packed(new)))
    for run, key, own in zip(runs, keys, known, strict=True):
        kept.put("nearest", run, key, (own,))
    return known


def _measured(features: Tensor, rows: Tensor) -> Tensor:
    if not rows.shape[1]:
        return features.new_full((len(rows), len(features)), torch.inf)
    distinct, places = rows.unique(return_inverse=True)  # runs often take the same rows
    origin = features[0].double()
    centres = features[distinct] - origin
    norms = centres.square().sum(1, keepdim=True).masked_fill(distinct[:, None] < 0, torch.inf)
    found = []
    for part in features.split(max(1, _CHUNK_CELLS // max(rows.numel(), features.shape[1]))):
        part = part - origin
        own = part.square().sum(1)
        found.append(exact(norms.addmm(centres, part.T, alpha=-2)[places].amin(1) + own, own))
    return torch.cat(found, 1).to(features.dtype)


def exact(distances: Tensor, norms: Tensor) -> Tensor:
    """Round float64 squared distances, so that ties and zeros do not hang on the order of a sum."""
    return distances.where(distances > 1e-12 * norms, 0).float()
