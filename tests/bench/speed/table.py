"""The results as Markdown."""

import statistics

from .results import Line, Side

COLUMNS = ("work", "Weft", "against", "its figure", "ratio", "target", "GB, Weft / other", "% of peak, Weft / other")
LEGEND = (
    "Figures are medians, with the least and the most in brackets; a ratio is taken within each round. Memory is "
    "the resident peak of the largest process, times the processes, and a peer's is from a run without the allocator "
    "settings that speed it up. The peak is the arithmetic rate that Weft measures on the same cores."
)
LEAST_SHARE = 0.2  # percent, for a symbol to be named


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def spread(values: list[float]) -> str:
    return f" ({number(min(values))} to {number(max(values))})" if len(values) > 1 else ""


def figure(side: Side, unit: str) -> str:
    remark = side.samples[-1].remark
    return f"{number(side.median())} {unit}{spread(side.values())}{f'; {remark}' if remark else ''}"


def round_ratios(ours: Side, theirs: Side) -> list[float]:
    pairs = zip(ours.samples, theirs.samples, strict=False)
    return [statistics.median(one.values) / statistics.median(other.values) for one, other in pairs]


def verdict(line: Line, judged: float | None) -> str:
    target = line.target
    if not target:
        return ""
    bound = f"{'≤' if target.at_most else '≥'} {target.bound:g}{'x' if line.theirs else f' {line.unit}'}"
    if target.in_points:
        bound = f"≤ {target.bound:g} points of the peak below"
        judged = points_below(line.ours, line.theirs) if line.theirs else None
    if judged is None:
        return bound
    met = judged <= target.bound if target.at_most else judged >= target.bound
    return f"{bound}, {'met' if met else '**missed**'}"


def memory(side: Side) -> str:
    processes = side.samples[0].processes
    return f"{side.peak_bytes / 1e9:.2f}{f' x {processes}' if processes > 1 else ''}"


def limit(side: Side) -> float:
    """The best of the rounds, since noise can only lower a measured peak."""
    return max(sample.limit for sample in side.samples)


def points_below(ours: Side, theirs: Side) -> float | None:
    if not all(side.samples and limit(side) for side in (ours, theirs)):
        return None
    return 100 * (theirs.median() / limit(theirs) - ours.median() / limit(ours))


def cells(line: Line) -> list[str]:
    ours, theirs = line.ours, line.theirs
    if not ours.samples:
        return [line.work, f"skipped: {ours.label}", "", "", "", verdict(line, None), "", ""]
    sides = [ours]
    judged = None if theirs else ours.median()
    against = [theirs.label if theirs else "", "", ""]
    if theirs and theirs.samples:
        sides.append(theirs)
        against[1] = figure(theirs, line.unit)
        if min(theirs.values()) > 0:
            judged = statistics.median(round_ratios(ours, theirs))
            against[2] = f"**{number(judged)}x**{spread(round_ratios(ours, theirs))}"
    memories = " / ".join(memory(side) for side in sides if side.peak_bytes)
    # A peer does the same arithmetic for a token as Weft.
    shares = " / ".join(f"{100 * side.median() / (limit(side) or limit(ours)):.0f}" for side in sides if limit(ours))
    return [line.work, figure(ours, line.unit), *against, verdict(line, judged), memories, shares]


def markdown(header: tuple[str, ...], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def cost_table(costs: dict[str, dict[str, float]]) -> str:
    rows = []
    for kind, symbols in sorted(costs.items(), key=lambda entry: -sum(entry[1].values())):
        named = [f"`{name}` {share:.1f}" for name, share in symbols.items() if name and share >= LEAST_SHARE]
        rows.append([kind, f"{sum(symbols.values()):.1f}", ", ".join(named)])
    return markdown(("cost", "% of the time", "largest symbols"), rows)


def report(lines: list[Line]) -> str:
    notes = dict.fromkeys(note for line in lines for note in [line.machine, *line.note.splitlines()] if note)
    parts = [markdown(COLUMNS, [cells(line) for line in lines]), LEGEND, "\n".join(f"- {note}" for note in notes)]
    parts += [cost_table(sample.costs) for line in lines for sample in line.ours.samples if sample.costs]
    return "\n\n".join(parts)
