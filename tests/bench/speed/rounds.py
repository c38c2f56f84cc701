"""Runs the contenders of some comparisons in turn, round after round."""

import sys
import time
from dataclasses import dataclass, replace

from .contender import Contender
from .results import Line, Sample, Side, Target

MEMORY = "GB"  # the unit of a comparison of memory
PEAK = "% of the peak"  # and of one of speed with the limit of the cores


@dataclass
class Comparison:
    work: str
    unit: str
    ours: Contender
    theirs: Contender | None = None
    target: Target | None = None
    note: str = ""

    def contenders(self) -> list[Contender]:
        sides = [side for side in (self.ours, self.theirs) if side and not side.missing()]
        return ([] if self.unit == MEMORY else sides) + [side.for_memory() for side in sides]


def announced(contender: Contender) -> Sample:
    began = time.monotonic()
    sample = contender.run()
    figures = ", ".join(f"{value:.5g}" for value in sample.values) or f"{sample.peak_bytes / 1e9:.2f} GB"
    print(f"  {contender.label()}: {figures} (in {time.monotonic() - began:.0f} s)", file=sys.stderr)
    return sample


class Rounds:
    def __init__(self, comparisons: list[Comparison], rounds: int) -> None:
        self.samples: dict[Contender, list[Sample]] = {each: [] for one in comparisons for each in one.contenders()}
        for number in range(rounds):
            due = [contender for contender in self.samples if number == 0 or contender.repeats()]
            if due:
                print(f"round {number + 1} of {rounds}", file=sys.stderr)
            # The long runs that happen once go last, so that they do not part those that are compared.
            for contender in sorted(due, key=lambda each: not each.repeats()):
                self.samples[contender].append(announced(contender))

    def side(self, contender: Contender, unit: str) -> Side:
        if contender.for_memory() not in self.samples:
            return Side(contender.missing(), [])
        plain = self.samples[contender.for_memory()]
        if unit == MEMORY:
            return Side(contender.label(), [replace(each, values=[each.peak_bytes / 1e9], limit=0) for each in plain])
        if unit == PEAK:
            limit = max(each.limit for each in plain)  # noise can only lower it
            if not limit:
                return Side("the peak of this processor is not known", [])
            shares = [replace(each, values=[100 * value / limit for value in each.values], limit=0) for each in plain]
            return Side(contender.label(), shares)
        return Side(contender.label(), self.samples[contender], max(each.peak_bytes for each in plain))

    def line(self, comparison: Comparison, machine: str) -> Line:
        ours = self.side(comparison.ours, comparison.unit)
        theirs = self.side(comparison.theirs, comparison.unit) if comparison.theirs else None
        return Line(comparison.work, comparison.unit, comparison.target, ours, theirs, machine, comparison.note)
