"""What `pick` says of its model: how good it is, what each class has, and whether to go on."""

import math
from collections import Counter

import numpy as np
import torch

from torchbudget.data.reading.options import listed
from torchbudget.labelling.answers import COULD_NOT, Answer
from torchbudget.labelling.audit import Sample
from torchbudget.labelling.learning import Learning
from torchbudget.pool import quality

_USUAL_WIDTH = 0.1
_LEAST_FOR_A_FIGURE = 30  # audit rows, below which only the interval is given
_MOST_UNAUDITED = 0.1  # the share of the table that may be newer than the audit, and still stop


class Statement:
    """``n_wanted`` counts the audit rows that are still needed for an interval of ``width``."""

    def __init__(
        self, learning: Learning, sample: Sample, batches: list[list[Answer]], width: float | None
    ) -> None:
        self._learning, self._sample, self._width = learning, sample, width
        self._classes, model = learning.found.classes, learning.model
        self._is_sampled = sample.is_in[model.labels.rows[0].numpy()]
        self._has_model = learning.n_labels > 0 and (
            self._classes is None or len(self._classes) > 1
        )
        self._hits, self._bounds = 0, [math.nan, 0.0, 1.0]
        if self._has_model:
            self._progress = quality.progress(model.refitted(learning.in_order(batches)))
        if self._has_model and self._classes and learning.outputs is not None:
            sampled = torch.from_numpy(self._is_sampled)[None]
            counts = quality.counted(model, learning.outputs.argmax(1)[None], sampled)
            self._hits = int(counts.sampled_fairly_right)
            self._bounds = list(map(float, quality.interval(counts, len(learning.members))))
        self.n_wanted = self._more_for(width) if width else 0

    def lines(self) -> list[str]:
        if not self._learning.n_labels:
            return self._counts()
        return [*self._counts(), *self._accuracy(), *self._by_class(), self._advice()]

    def _counts(self) -> list[str]:
        found = self._learning.found
        lines = [f"{len(found.given):,} of {len(self._learning.rows):,} rows are labelled."]
        if found.classes is None:
            lines.append("The target is taken for a quantity. If it holds classes, give --classes.")
        if n_without := len(found.labels) - len(found.given):
            lines.append(f"Left out, as named above or marked {COULD_NOT}: {n_without:,}.")
        if n_blank := len(self._learning.unanswered()):
            lines.append(f"Picked and still blank: {n_blank:,}. They return only at the end.")
        return lines

    def _accuracy(self) -> list[str]:
        model, n_sampled = self._learning.model, int(self._is_sampled.sum())
        if self._classes is None:
            error = float((model.left_out() - model.labels.values).square().mean().sqrt())
            return [f"Root mean squared error, with each label left out in turn: {error:.3g}."]
        if not self._has_model:
            return ["Accuracy: no estimate, since the labels hold only one class."]
        if self._learning.n_labels == len(self._learning.members):
            share = self._hits / n_sampled
            return [f"Accuracy, with each row's own label left out in turn: {share:.1%}."]
        estimate, low, high = self._bounds
        if math.isnan(estimate):
            lines = ["Accuracy: no estimate, since there is no audit row to go by."]
        else:
            is_telling = n_sampled >= _LEAST_FOR_A_FIGURE and estimate < 0.995
            lines = [
                f"Accuracy on the table: 95% interval {low:.1%} to {high:.1%}, from {n_sampled:,} "
                f"audit rows{f' (about {estimate:.0%})' * is_telling}."
            ]
        if n_newer := self._sample.n_newer:
            lines.append(
                f"That leaves out the rows added since, about {self._sample.newer_share:.0%} of "
                f"the table. The next {n_newer:,} audit rows come from them."
            )
        width = self._width or _USUAL_WIDTH
        if more := self._more_for(width):
            lines.append(
                f"About {more:,} more audit rows would make the interval {100 * width:g} points "
                f"wide{f': give --width {width}' * (not self._width)}."
            )
        return lines

    def _more_for(self, width: float) -> int:
        _, low, high = self._bounds
        n_sampled, n_left = int(self._is_sampled.sum()), len(self._sample.queue)
        more = max(quality.sample_size(self._hits, n_sampled, width) - n_sampled, 1)
        return min(more, n_left) if high - low > width else 0

    def _by_class(self) -> list[str]:
        found, model = self._learning.found, self._learning.model
        if not self._classes:
            return []
        counts = Counter(int(found.labels[row]) for row in found.given)
        order = sorted(range(len(self._classes)), key=lambda label: -counts[label])
        lines = [f"  {self._classes[label]:.60}: {counts[label]:,} labelled" for label in order]
        if not self._has_model:
            return lines
        truth = model.labels.values[0].long().numpy()[self._is_sampled]
        is_right = truth == model.left_out()[0].numpy()[self._is_sampled]
        n, hits = (np.bincount(part, minlength=len(order)) for part in (truth, truth[is_right]))
        low, high = quality.bounds(hits, n)
        for line, label in enumerate(order):
            lines[line] += (
                f"; recall {low[label]:.0%} to {high[label]:.0%} ({hits[label]:,} of {n[label]:,} "
                f"audit rows); the model thinks {float(self._progress.found[0, label]):.0%} found"
            )
        return lines

    def _advice(self) -> str:
        learning = self._learning
        if learning.is_taken.all() and not learning.unanswered():
            return "You can stop: every row has an answer."
        if not self._has_model:
            return "Go on: the labels hold only one class."
        names, progress = np.array(self._classes or (), object), self._progress
        seen = np.isin(np.arange(len(names)), learning.model.labels.values.numpy())
        if not seen.all():
            return f"Go on: no row has the label {listed(names[~seen])} yet, of those in --names."
        if progress.is_missed.any() and learning.n_labels >= 2 * quality.LEAST_WINDOW:
            missed = listed(names[progress.is_missed[0].numpy()])
            return f"Go on: many rows of {missed} are probably still missed."
        stability = float(progress.stability)
        if not progress.is_settled and math.isnan(stability):
            return "Go on: it is too early to tell whether the predictions have settled."
        if not progress.is_settled:
            return f"Go on: more labels still help (stability {stability:.3f})."
        if self.n_wanted or self._sample.newer_share > _MOST_UNAUDITED:
            return "Go on: the model has settled, but the audit needs more rows."
        if progress.is_stable:
            return f"You can stop: the predictions have settled (stability {stability:.3f})."
        return "You can stop: the later half of the labels has hardly helped."
