"""From rows to bins and groups, on the host.

A small decision tree finds the sharp thresholds, which become edges, and its leaves are the first
parts. Each class's parts are then halved along their main direction, down to ten rows.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from torchbudget.prediction.acquirer import bins as binning
from torchbudget.prediction.acquirer import relevance
from torchbudget.prediction.acquirer.bins import GAP, GROUP, Bins, Outcomes
from torchbudget.prediction.acquirer.goals import MOST_CLASSES
from torchbudget.prediction.acquirer.groups import Sums

# A table with more cells has no tree, and its edges come from a sample of this size.
LARGE = 2**22
FIRST_BINS = 4

_COARSE_SLICES = 4
_MOST_TREE_CUTS = 8  # of one column
_SIGNIFICANT_BITS = 12
_EMBEDDING_WIDTH = 48
_CROWD, _OVERLAP = 500, 3  # in classes of so many rows, each is in about so many more groups
_CELLS_AT_A_TIME = 2**20


class Rows(NamedTuple):
    x: Tensor  # [rows, features], with NaN for gaps and codes for categories
    classes: Tensor  # [rows]; for a quantity, slices of its range
    n_classes: int
    quantity: Tensor | None
    is_category: Tensor  # [features]

    def take(self, rows: Tensor) -> "Rows":
        quantity = None if self.quantity is None else self.quantity[rows]
        return self._replace(x=self.x[rows], classes=self.classes[rows], quantity=quantity)

    def as_numbers(self) -> Tensor:
        """Return the target as [rows, outputs]. Past so many classes, some share an output."""
        if self.quantity is not None:
            return self.quantity[:, None]
        return one_hot(self.coarse_classes()).double()

    def coarse_classes(self) -> Tensor:
        if self.quantity is None:
            return self.classes % MOST_CLASSES
        return self.classes * min(_COARSE_SLICES, self.n_classes) // self.n_classes


class Grouping:
    """Each row's group, from which the sums follow for any number of bins."""

    def __init__(self, rows: Rows) -> None:
        self.rows, is_large = rows, rows.x.numel() > LARGE
        step = -(-len(rows.x) // max(LARGE // rows.x.shape[1], 4096))
        x, target = rows.x[::step].T.double().numpy(), rows.as_numbers()[::step].numpy()
        self._least = max(min(GROUP // 2, len(target) // 4), len(target) // 100 * is_large, 1)
        self._ordered, unordered = [], rows.is_category.tolist()
        for column, values in enumerate(x):
            order = values.argsort(kind="stable")[: int((values == values).sum())]
            self._ordered.append(values[order])
            unordered[column] = unordered[column] or binning.are_codes(values[order], target[order])
        self._is_unordered = torch.tensor(unordered)
        self._cuts: list[list[int]] = [[] for _ in x]
        self._filled = 1 - torch.from_numpy(np.isnan(x).mean(1))
        bins, table = self._binned(FIRST_BINS)
        self.scores = relevance.scores(table[::step], bins, target)
        weights, self.openers = relevance.of_columns(
            table[::step], bins, rows.coarse_classes()[::step]
        )
        leaves = torch.zeros_like(rows.classes) if is_large else self._tree(table, bins)
        if any(self._cuts):
            bins, table = self._binned(FIRST_BINS)
        self._places = places = places_of(bins, self.scores) * weights[:, None]
        self.group, self.weights = group_rows(table, places, rows.classes, leaves), weights
        self._sums = {FIRST_BINS: (bins, self._counted(bins, table))}

    def sums(self, n_bins: int) -> tuple[Bins, Sums]:
        if n_bins not in self._sums:
            bins, table = self._binned(n_bins)
            self._sums[n_bins] = bins, self._counted(bins, table)
        return self._sums[n_bins]

    def overlapping_sums(self, n_bins: int) -> tuple[Bins, Sums]:
        """In a large table, add groups of a row and its nearest, which overlap the others.

        Among one set of groups, reads are chosen partly for its accidents. More even them out.
        """
        x, classes, n_classes, quantity, _ = self.rows
        if x.numel() <= LARGE or quantity is not None or classes.bincount().min() < _CROWD:
            return self.sums(n_bins)
        bins, table = self._binned(n_bins)
        first = table if n_bins == FIRST_BINS else self._binned(FIRST_BINS)[1]
        members, groups, n_before = [], [], 0
        for own in classes.argsort(stable=True).split(classes.bincount().tolist()):
            group = self.group[own] - self.group[own].min()
            nearest = neighbourhoods(_narrowed(_embedded(first[own], self._places)), group)
            added = torch.arange(len(nearest)).repeat_interleave(GROUP) + group.max() + 1
            members.append(torch.cat([own, own[nearest.flatten()]]))
            groups.append(torch.cat([group, added]) + n_before)
            n_before = int(groups[-1].max()) + 1
        rows = torch.cat(members)
        return bins, count(table[rows], Outcomes(bins), torch.cat(groups), classes[rows], n_classes)

    def _binned(self, n_bins: int) -> tuple[Bins, Tensor]:
        edges, unordered = [], self._is_unordered.tolist()
        for ordered, first, is_unordered in zip(self._ordered, self._cuts, unordered, strict=True):
            cuts = [*first, *binning.even_cuts(ordered, GAP if is_unordered else n_bins)]
            edges.append(binning.edges_at(ordered, np.array(cuts, int), self._least))
        bins = Bins(binning.as_edges(edges), self._is_unordered, self._filled)
        return bins, binning.to_bins(self.rows.x, bins.edges)

    def _counted(self, bins: Bins, table: Tensor) -> Sums:
        rows = self.rows
        sums = count(table, Outcomes(bins), self.group, rows.classes, rows.n_classes)
        if rows.quantity is None:
            return sums
        return sums._replace(targets=self.group.bincount(rows.quantity) / sums.sizes)

    def _tree(self, table: Tensor, bins: Bins) -> Tensor:
        """Return each row's leaf, and note where the tree cut each column."""
        from sklearn.tree import DecisionTreeClassifier

        x, n = self.rows.x.double().numpy(), len(table)
        # Ranks, as the tree rounds to float32. It must not lean on gaps, which tell nothing later.
        ranks = np.stack([*map(np.searchsorted, self._ordered, x.T)], 1).astype(np.float32)
        ranks = np.where(np.isnan(x), [len(ordered) / 2 for ordered in self._ordered], ranks)
        unordered = self._is_unordered.numpy()
        ranks[:, unordered] = _embedded(table, places_of(bins, self.scores)).numpy()[:, unordered]
        n_bits = (
            _SIGNIFICANT_BITS + np.log2(x.shape[1]) / 2 + min(self.rows.n_classes, MOST_CLASSES) / 2
        )
        tree = DecisionTreeClassifier(
            criterion="entropy",
            min_samples_leaf=GROUP // 2,
            min_impurity_decrease=n_bits / n,
            max_leaf_nodes=max(n // GROUP, 2),  # which also numbers the best cuts first
            random_state=0,
        ).fit(ranks, self.rows.classes.numpy())
        for column, rank in zip(tree.tree_.feature, tree.tree_.threshold, strict=True):
            if column >= 0 and not unordered[column] and len(self._cuts[column]) < _MOST_TREE_CUTS:
                ordered = self._ordered[column]
                self._cuts[column].append(ordered.searchsorted(ordered[int(rank)], "right"))
        return torch.from_numpy(tree.apply(ranks))


def group_rows(table: Tensor, places: Tensor, classes: Tensor, leaves: Tensor) -> Tensor:
    """Return each row's group. They are numbered in order of class.

    Args:
        table: [rows, features] bins.
        places: [features, 256]: where each bin lies, for the distances between rows.
    """
    group, n_before = torch.zeros_like(classes), 0
    for own in classes.argsort(stable=True).split(classes.bincount().tolist()):
        if len(own) >= 2 * GROUP:
            group[own] = _halved(_narrowed(_embedded(table[own], places)), _parts(leaves[own]))
        if len(own):
            group[own] += n_before
            n_before = int(group[own].max()) + 1
    return group


def neighbourhoods(points: Tensor, group: Tensor) -> Tensor:
    """Return [groups, 10] rows that lie together, in proportion to the number of ``points``.

    None shares more than half its rows with another, or with a ``group``. So the difference of any
    two is still a sum over ten rows or more.
    """
    from scipy.sparse import csr_array, tril

    n, n_wanted = len(points), _OVERLAP * len(points) // GROUP
    seeds = torch.randperm(n, generator=torch.Generator().manual_seed(0))[: 2 * n_wanted]
    lengths, found = points.square().sum(1), []
    for some in seeds.split(max(_CELLS_AT_A_TIME // n, 1)):
        distances = torch.addmm(lengths, points[some], points.T, alpha=-2).double()
        distances += torch.arange(n) * 1e-12  # so that no two tie
        found.append(distances.topk(GROUP, largest=False).indices)
    nearest, n_groups = torch.cat(found), int(group.max()) + 1
    owner = torch.cat([group, torch.arange(len(seeds)).repeat_interleave(GROUP) + n_groups])
    row = torch.cat([torch.arange(n), nearest.flatten()])
    members = csr_array((np.ones(len(row)), (owner.numpy(), row.numpy())))
    shared = tril(members @ members.T, -1).tocsr().max(axis=1).toarray().ravel()[n_groups:]
    apart = nearest[torch.from_numpy(shared <= GROUP // 2)]
    if not len(apart):  # rows that are all alike: any group of ten will do
        apart = (group == group.bincount().argmin()).nonzero().T[:, :GROUP]
    return apart[torch.arange(n_wanted) % len(apart)]  # repeats keep the classes' shares


def count(
    table: Tensor, outcomes: Outcomes, group: Tensor, classes: Tensor, n_classes: int
) -> Sums:
    sizes, n = group.bincount(), max(_CELLS_AT_A_TIME // table.shape[1], 1)
    counts = table.new_zeros(len(sizes), outcomes.none + 1)
    for part, own in zip(table.split(n), group.split(n), strict=True):
        cells = (outcomes.of_bins(part) + own[:, None] * counts.shape[1]).flatten()
        counts.view(-1).index_add_(0, cells, table.new_ones(1).expand(len(cells)))
    n_groups = torch.zeros_like(sizes).scatter_(0, group, classes).bincount(minlength=n_classes)
    return Sums(counts[:, :-1].contiguous(), sizes, n_groups, sizes.new_zeros(0).double())


def places_of(bins: Bins, scores: Tensor) -> Tensor:
    """Return where each bin lies from 0 to 1, [features, 256], with NaN for a gap."""
    places = torch.arange(GAP + 1.0) / (bins.widths[:, None] - 1).clamp_min(1)
    for column, own in zip(bins.is_unordered.nonzero()[:, 0], scores, strict=True):
        places[column, : len(own)] = own.float()
    return places.index_fill_(1, torch.tensor(GAP), torch.nan)


def _embedded(table: Tensor, places: Tensor) -> Tensor:
    points = places.gather(1, table.T.long()).T
    return (points - points.nanmean(0)).nan_to_num_(0)


def _narrowed(points: Tensor) -> Tensor:
    """Return wide rows on about their leading principal axes."""
    if min(points.shape) <= _EMBEDDING_WIDTH:
        return points
    axes = points[:: len(points) // _EMBEDDING_WIDTH][:_EMBEDDING_WIDTH].T
    for _ in range(3):
        axes = torch.linalg.qr(points.T @ (points @ axes)).Q
    return points @ axes


def _parts(leaves: Tensor) -> Tensor:
    """Number the leaves that hold a group's worth. The other rows make one part, or join one."""
    sizes = leaves.bincount()
    is_stray = sizes[leaves] < GROUP
    home = sizes.where(sizes >= GROUP, len(leaves) + 1).argmin() if is_stray.sum() < GROUP else -1
    return leaves.masked_fill(is_stray, home).unique(return_inverse=True)[1]


def _halved(points: Tensor, part: Tensor) -> Tensor:
    """Cut every part in two near its mean, again and again, at whole numbers of groups."""
    generator, rows = torch.Generator().manual_seed(0), torch.arange(len(points))
    while (sizes := part.bincount()).max() >= 2 * GROUP:

        def by_part(terms: Tensor, part: Tensor = part) -> Tensor:
            return terms.new_zeros(int(part.max()) + 1, terms.shape[1]).index_add_(0, part, terms)

        centred = points - (by_part(points) / sizes[:, None])[part]
        along = torch.randn(len(points), generator=generator)
        for _ in range(6):
            axes = torch.nn.functional.normalize(by_part(centred * along[:, None]))
            along = (centred * axes[part]).sum(1)
        order = along.argsort(stable=True)
        order = order[part[order].argsort(stable=True)]
        rank = torch.empty_like(part).scatter_(0, order, rows) - (sizes.cumsum(0) - sizes)[part]
        n_groups, below = (
            sizes // GROUP,
            (part.bincount((along < 0).float()) / GROUP).round().long(),
        )
        # No cut is very uneven, so that like rows, or a few far ones, cannot make the halving slow.
        least = (n_groups // 8).clamp_min(1)
        cut = (below.clamp(least, n_groups - least) * GROUP).where(n_groups > 1, sizes)
        part = (2 * part + (rank >= cut[part])).unique(return_inverse=True)[1]
    return part
