"""The Acquirer's state: a fit as plain tensors, the belief that they give, and format 1."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from torchbudget.core import saving
from torchbudget.core.saving import StateError
from torchbudget.prediction.acquirer import grouping
from torchbudget.prediction.acquirer.belief import DEPTHS, Belief
from torchbudget.prediction.acquirer.bins import GAP, Bins, Outcomes
from torchbudget.prediction.acquirer.fitting import Fit
from torchbudget.prediction.acquirer.gaussian import Gaussian, Moments, Regression
from torchbudget.prediction.acquirer.groups import Groups, Smoothing, Sums
from torchbudget.prediction.acquirer.table import Table
from torchbudget.prediction.base import FLAG, REAL, WHOLE, Layout, State

# A model that is not used has no groups, or no tracked columns.
LAYOUT: Layout = {
    "categories": (torch.uint8, "bytes"),
    "span": (REAL, "2"),
    "losses": (REAL, "decisions decisions"),
    "order": (WHOLE, "orders features"),
    "edges": (REAL, "features edges"),
    "is_unordered": (FLAG, "features"),
    "filled": (REAL, "features"),
    "scores": (REAL, "unordered levels"),
    "openers": (WHOLE, "openers"),
    "counts": (torch.uint8, "groups outcomes"),
    "sizes": (WHOLE, "groups"),
    "n_groups": (WHOLE, "slices"),
    "targets": (REAL, "targets"),
    "smoothing": (REAL, str(len(Smoothing._fields))),
    "tracked": (WHOLE, "models tracked"),
    "shares": (REAL, "models classes"),
    "means": (REAL, "models classes tracked"),
    "within": (REAL, "models tracked tracked"),
    "limits": (REAL, "models 2 tracked"),
    "blend": (REAL, ""),
    "powers": (REAL, str(len(DEPTHS))),
}


def of_fit(fit: Fit, table: Table, span: tuple[float, float], losses: Tensor | None) -> State:
    """Return all of ``LAYOUT``, on the host."""
    empty = {
        name: fit.powers.new_zeros(
            [int(n) if n.isdigit() else 0 for n in axes.split()], dtype=dtype
        )
        for name, (dtype, axes) in LAYOUT.items()
    }
    state = fit.bins._asdict() | (fit.sums._asdict() if fit.sums else {})
    if fit.moments:
        state |= Moments(*map(torch.stack, zip(*fit.moments, strict=True)))._asdict()
    numbers = {"span": span, "smoothing": fit.smoothing, "blend": fit.blend}
    state |= {name: fit.powers.new_tensor(value) for name, value in numbers.items()}
    state |= {"scores": fit.scores, "openers": fit.openers, "powers": fit.powers}
    state |= {"categories": table.as_bytes(), "order": fit.openers.new_zeros(0, table.n_features)}
    return empty | state | ({} if losses is None else {"losses": losses})


def belief_of(state: Mapping[str, Any], model: int, is_quantity: bool) -> Belief:
    bins, groups, normal = Bins(*(state[name] for name in Bins._fields)), None, None
    if len(state["sizes"]):
        sums = Sums(*(state[name] for name in Sums._fields))
        groups = Groups(sums, bins, Smoothing(*state["smoothing"].tolist()))
    if len(state["tracked"]):
        moments = Moments(*(state[name][model] for name in Moments._fields))
        normal = (Regression if is_quantity else Gaussian)(moments, len(bins.edges))
    return Belief(bins, state["scores"], groups, normal, float(state["blend"]), state["powers"])


def check(state: State, n_classes: int | None) -> None:
    """Refuse parts that do not belong together, which shapes alone do not show."""
    d, n_groups, n_models = len(state["edges"]), len(state["sizes"]), len(state["tracked"])
    for name in ("tracked", "openers", "order"):
        saving.check_range(state, name, 0, d - 1)
    saving.check_range(state, "n_groups", 0)
    saving.check_range(state, "model", 0, max(n_models - 1, 0))
    widths = Bins(*(state[name] for name in Bins._fields)).widths
    is_sound = {
        "models": n_groups or state["tracked"].numel(),
        "groups": not n_groups
        or (
            state["counts"].shape[1] == widths.sum()
            and state["n_groups"].sum() == n_groups
            and len(state["targets"]) == (0 if n_classes else n_groups)
            and n_classes in (None, len(state["n_groups"]))
        ),
        "moments": not n_models or state["shares"].shape[1] == (n_classes or 2),
        "losses": len(state["losses"]) in (0, n_classes),
        "scores": len(state["scores"]) == state["is_unordered"].sum()
        and not (widths[state["is_unordered"]] > state["scores"].shape[1]).any(),
    }
    try:
        levels = Table.from_bytes(None, d, state["categories"]).levels
        is_sound["categories"] = all(column in range(d) for column in levels)
    except (TypeError, ValueError):
        is_sound["categories"] = False
    if faults := [part for part, holds in is_sound.items() if not holds]:
        raise StateError(f"this state is damaged: its {faults[0]} do not fit the rest.")


def from_format_1(old: State) -> State:
    """Format 1 held the bins of every training row. They are grouped, and then dropped."""
    old = {name: part.cpu() for name, part in old.items()}
    table, class_counts, edges = old["bins"], old["class_counts"], old["edges"]
    edges = torch.cat([edges, edges.new_full((len(edges), 1), torch.inf)], 1)
    filled = (table != GAP).double().mean(0).nan_to_num(1)
    bins, scores, sums = Bins(edges, torch.zeros_like(old["is_free"]), filled), edges[:0], None
    if len(table):
        classes = torch.repeat_interleave(class_counts, output_size=len(table))
        group = grouping.group_rows(table, grouping.places_of(bins, scores), classes, 0 * classes)
        sums = grouping.count(table, Outcomes(bins), group, classes, len(class_counts))
    each = zip(*(old[name] for name in Moments._fields), strict=True)
    moments = [Moments(*own) for own in each] if old["tracked"].numel() else []
    powers = torch.cat([old["powers"], old["powers"][-1:].expand(len(DEPTHS) - len(old["powers"]))])
    fit = Fit(bins, scores, class_counts[:0], sums, Smoothing(overlap=0.012), moments, 0.5, powers)
    return of_fit(fit, Table(None, len(edges), {}), (0, 1), None)
