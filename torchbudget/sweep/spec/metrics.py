"""The metrics that a spec names."""

from torchbudget.sweep.errors import SweepError
from torchbudget.sweep.measures import AREA
from torchbudget.sweep.spec.names import Names
from torchbudget.sweep.spec.options import Options
from torchbudget.sweep.spec.provenance import Metric
from torchbudget.sweep.spec.rank_by import (
    HIGHER_IS_BETTER,
    column_of,
    full_name,
    listed,
    ranked_metric,
    ranks_by_area,
)
from torchbudget.sweep.spec.writing import choices, shown

ALWAYS_SCORED = ("mse", "error")
OPTIONAL = ("auc", "f1", "balanced_error", "mae")
NEED_CLASSES = ("error", "auc", "f1", "balanced_error")


def metrics_of(options: Options, spec_name: str, names: Names) -> tuple[Metric, ...]:
    """Return the metrics to score beside the usual two. That of ``rank_by`` is among them."""
    places = dict.fromkeys(listed(options.metrics), f"{spec_name}: metrics")
    ranked = ranked_metric(dict(options))
    if ranks_by_area(dict(options)):
        _check_has_curves(options, spec_name)
    elif options.rank_by and ranked:
        name = full_name(options.rank_by, list(places))
        places.setdefault(name, f"{spec_name}: rank_by")
        if options.rank_by.startswith("-") and ranked.higher_is_better:
            raise SweepError(
                f"{spec_name}: rank_by = {shown(options.rank_by)}: a higher {name} is better. "
                'A leading "-" is for your own metric, where less is better.'
            )
    metrics: dict[str, Metric] = {}
    for name, place in places.items():
        column, fault = column_of(name), None
        if name.startswith("-"):
            fault = 'a leading "-" belongs in rank_by.'
        elif name == AREA:
            fault = f"the area under the curve is asked for by rank_by = {shown(AREA)}."
        elif ":" not in name and name not in (*ALWAYS_SCORED, *OPTIONAL):
            known = [*OPTIONAL, *ALWAYS_SCORED, *(column_of(n) for n in places if ":" in n)]
            known += [AREA] * place.endswith("rank_by")
            fault = f'no such metric. {choices(column, known)} Your own is "module:name".'
        elif column in metrics or (":" in name and column in ALWAYS_SCORED):
            fault = f"another metric has the column test_{column}. Rename yours."
        elif ":" in name:
            function, code = names.find(name, place)
            higher = ranked.higher_is_better if ranked and ranked.name == column else True
            metrics[column] = Metric(column, higher, code, function)
        elif name in OPTIONAL:
            metrics[column] = Metric(column, name in HIGHER_IS_BETTER)
        if fault:
            raise SweepError(f"{place} = {shown(name)}: {fault}")
    return tuple(metrics.values())


def _check_has_curves(options: Options, spec_name: str) -> None:
    start = f"{spec_name}: rank_by = {shown(AREA)} needs curves"
    if options.folds:
        raise SweepError(f"{start}, and folds are scored only at their end. Use validation.")
    if options.curve == 1:
        raise SweepError(f"{start}, and curve = 1 scores only the end. Raise it.")
