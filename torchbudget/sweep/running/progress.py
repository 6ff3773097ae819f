"""The progress bar of one round of a sweep."""

import sys

from tqdm import tqdm

from torchbudget.sweep.running.plan import Tile


class Bar(tqdm):
    """Counts steps, which gives a fair time left, and shows runs."""

    def __init__(
        self,
        tiles: list[Tile],
        steps: dict[int, int],
        n_runs: int | None,
        divisor: int,
        shown: bool,
    ) -> None:
        remaining = sum(len(tile.runs) for tile in tiles)
        self._steps, self._done, self.checked = steps, dict[int, float](), 0
        self._n_runs = n_runs or remaining
        self._runs_done = float(self._n_runs - remaining)
        self._label = f" on 1/{divisor} of the rows" * (divisor > 1)
        super().__init__(
            total=sum(len(tile.runs) * steps[id(tile)] for tile in tiles),
            desc=self._description(),
            unit=" steps",
            unit_scale=True,
            bar_format="{desc} |{bar}| {rate_noinv_fmt}, {remaining} left",
            mininterval=0.2 if sys.stderr.isatty() else 10,
            disable=not shown,
        )

    def show(self, tile: Tile, done: float) -> None:
        more, self._done[id(tile)] = done - self._done.get(id(tile), 0), done
        self._runs_done += more
        self.desc = self._description()
        self.update(min(round(more * self._steps[id(tile)]), self.total - self.n))

    def _description(self) -> str:
        return f"{round(self._runs_done):,}/{self._n_runs:,} runs{self._label}"
