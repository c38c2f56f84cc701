"""The raw figures of each row, and the JSON file that keeps them between runs."""

import json
import statistics
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any


@dataclass
class Sample:
    """One run of one program."""

    values: list[float]  # in the unit of its line
    peak_bytes: int  # resident, of the largest process
    processes: int = 1
    limit: float = 0  # the value at the cores' measured peak, or 0 if that is unknown
    remark: str = ""
    costs: dict[str, dict[str, float]] = field(default_factory=dict)  # percent of the time, by kind and symbol


@dataclass
class Side:
    label: str
    samples: list[Sample]  # one for each round, and none if it could not run; the label then says why
    peak_bytes: int = 0  # without any settings that buy speed with memory

    def values(self) -> list[float]:
        return [value for sample in self.samples for value in sample.values]

    def median(self) -> float:
        return statistics.median(self.values())


@dataclass(frozen=True)
class Target:
    """A bound on the ratio of the two sides, or on Weft's figure if it stands alone."""

    bound: float
    at_most: bool = False
    in_points: bool = False  # on how far the first side's share of the peak lies below the second's


@dataclass
class Line:
    work: str
    unit: str
    target: Target | None
    ours: Side
    theirs: Side | None
    machine: str
    note: str


Results = dict[str, list[Line]]  # by the row's name


def read_side(side: dict[str, Any]) -> Side:
    return Side(**side | {"samples": [Sample(**sample) for sample in side["samples"]]})


def read_line(line: dict[str, Any]) -> Line:
    target, theirs = line["target"] and Target(**line["target"]), line["theirs"] and read_side(line["theirs"])
    return Line(**line | {"target": target, "ours": read_side(line["ours"]), "theirs": theirs})


def load(path: Path) -> Results:
    if not path.exists():
        return {}
    try:
        return {name: [read_line(line) for line in lines] for name, lines in json.loads(path.read_text()).items()}
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        sys.exit(f"{path} holds no results of this benchmark ({error!r}). Give another --results.")


def save(path: Path, results: Results) -> None:
    partial = path.with_name(path.name + ".partial")
    partial.write_text(json.dumps(results, default=asdict, indent=1) + "\n")
    partial.replace(path)
