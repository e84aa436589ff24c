"""Turns standings into the cells of Markdown tables."""

import statistics
from collections.abc import Sequence
from dataclasses import astuple, dataclass

from harness.running import print_heading, print_row
from suite.contest import OPENVINO, ORT, TROUPE, Measure, Standing, Standings
from suite.rows import GROUPS

RUNTIMES = (TROUPE, ORT, OPENVINO)
NOTHING = "-"


@dataclass(frozen=True, order=True)
class Ratio:
    """Of figures from the same turn: the median over the turns, and the extremes."""

    median: float
    lowest: float
    highest: float

    @staticmethod
    def between(first: Sequence[float], second: Sequence[float]) -> "Ratio":
        ratios = [a / b for a, b in zip(first, second, strict=True)]
        return Ratio(statistics.median(ratios), min(ratios), max(ratios))

    def __str__(self) -> str:
        if self.lowest == self.highest:
            return f"{self.median:.2f}"
        return f"{self.median:.2f} ({self.lowest:.2f} to {self.highest:.2f})"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def figure(standing: Standing | None, measure: Measure, noted: bool = True) -> str:
    if standing is None:
        return "cannot run"
    note = standing.contender.note
    return number(standing.median(measure)) + (f" ({note})" if noted and note else "")


def better_peer(standings: Standings, measure: Measure, more_is_better: bool) -> Standing | None:
    peers = [standing for runtime, standing in standings.items() if runtime != TROUPE]
    best = max if more_is_better else min
    return best(peers, key=lambda peer: peer.median(measure), default=None)


def ratio_to(peer: Standing | None, standings: Standings, measure: Measure) -> Ratio | None:
    """Troupe's figure as a fraction of the peer's."""
    if peer is None or TROUPE not in standings:
        return None
    return Ratio.between(standings[TROUPE].each(measure), peer.each(measure))


def geometric_mean(ratios: Sequence[Ratio]) -> Ratio:
    """Of the medians, of the lowest turns and of the highest."""
    return Ratio(*map(statistics.geometric_mean, zip(*map(astuple, ratios), strict=True)))


class Table:
    """One figure for each runtime, and Troupe's ratio to the better peer. It prints as it goes."""

    def __init__(
        self,
        title: str,
        measure: Measure,
        *more_titles: str,
        more_is_better: bool = False,
        noted: bool = True,
    ) -> None:
        self._measure, self._more_is_better, self._noted = measure, more_is_better, noted
        self._blanks = [""] * len(more_titles)
        self._ratios: dict[str, Ratio] = {}
        print_heading(title, *RUNTIMES, "Ratio", *more_titles)

    def add(self, name: str, standings: Standings, *more_cells: str) -> None:
        peer = better_peer(standings, self._measure, self._more_is_better)
        if ratio := ratio_to(peer, standings, self._measure):
            self._ratios[name] = ratio
        figures = (figure(standings.get(each), self._measure, self._noted) for each in RUNTIMES)
        print_row(name, *figures, ratio or NOTHING, *more_cells)

    def sum_up(self) -> None:
        ratios = self._ratios
        if len(ratios) < 2:
            return
        lines = {}
        for title, rows in GROUPS.items():
            if len(found := [ratios[row.name] for row in rows if row.name in ratios]) > 1:
                lines[f"Geometric mean of {len(found)} {title} rows"] = geometric_mean(found)
        worst = (min if self._more_is_better else max)(ratios, key=ratios.__getitem__)
        for title, ratio in (lines | {f"Worst: {worst}": ratios[worst]}).items():
            print_row(f"**{title}**", *[""] * len(RUNTIMES), f"**{ratio}**", *self._blanks)
