"""Where the time of an update goes, from `perf record` on the shipped program."""

import re
import shutil
import subprocess
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from .language_model import WEFT_WARM_UP, WeftModel
from .process import launch
from .results import Sample
from .weft import train

# A sample is of the first kind whose pattern is found in "SYMBOL (FILE)". Inlined code counts as its caller.
# Each entry: the kind, whether it counts as a matmul, and the pattern.
KINDS = (
    ("the operating system", False, r"\(\[kernel"),
    ("matmuls in oneDNN", True, r"libdnnl|\bdnnl::|\(/tmp/perf-\d+\.map\)|\(//anon\)"),  # the last two are JIT code
    ("epilogues", False, r"::finish(_\w+)?\b|column_sums"),
    ("packing", True, r"weft::cpu::.*::(pack_\w+|widen|narrow|transpose|pair_\w+|fill_along)\b"),
    ("Weft's own matmuls", True, r"weft::cpu::.*(multiply|Matmul|dot_rows|sum_over_)"),
    ("attention outside its matmuls", True, r"weft::cpu::.*([Aa]ttention|attend|softmax|_head\b)"),
    ("conversions", False, r"weft::cpu::.*convert"),
    ("loss", False, r"weft::cpu::.*(loss|cross_entropy|exponentiate|row_maximum)"),
    ("Adam", False, r"weft::.*[Aa]dam"),
    ("norms", False, r"weft::cpu::.*norm"),
    ("MPI, with its busy waiting", False, r"libmpi|libopen-pal|/mca_|libpmix|libevent|weft::.*Mpi|sched_yield"),
    ("copies and fills", False, r"mem(cpy|move|set)"),
    ("the rest", False, r""),
)
IDLE = "off the processor"
PERIOD = 0.002  # seconds between samples
SYMBOLS_KEPT = 5  # of each kind
RECORD = ["perf", "record", "--event=cpu-clock", "--clockid=monotonic", "--no-buildid", f"--count={PERIOD * 1e9:.0f}"]


def kind_of(place: str) -> str:
    return next(kind for kind, _, pattern in KINDS if re.search(pattern, place))


def short_name(place: str) -> str:
    symbol, _, file = place.removesuffix(")").rpartition(" (")
    if symbol == "[unknown]":
        return re.sub(r"perf-\d+\.map|anon", "JIT code", Path(file).name)
    return re.sub(r"weft::|cpu::|N_\w+::|\(anonymous namespace\)::", "", symbol)[:60]


def shares(places: Counter[str], expected: float) -> dict[str, dict[str, float]]:
    """Percent by kind and symbol. A rank that sleeps gives no samples, so what `expected` lacks is counted too."""
    total = max(expected, places.total())
    kinds: dict[str, Counter[str]] = defaultdict(Counter)
    for place, count in places.most_common():
        symbols, name = kinds[kind_of(place)], short_name(place)
        symbols[name if name in symbols or len(symbols) < SYMBOLS_KEPT else ""] += count
    costs = {kind: {name: 100 * count / total for name, count in symbols.items()} for kind, symbols in kinds.items()}
    return costs | {IDLE: {"": 100 * (1 - places.total() / total)}}


class WeftProfile(WeftModel):
    """The percentage of the ranks' time in matmuls, over the updates after the first."""

    def label(self) -> str:
        return f"{super().label()}, under perf"

    def repeats(self) -> bool:
        return False

    def missing(self) -> str:
        if not shutil.which("perf"):
            return "needs perf (Debian's linux-perf)"
        with tempfile.TemporaryDirectory(dir=self.settings.work) as folder:
            trial = subprocess.run([*RECORD, f"--output={folder}/trial", "true"], capture_output=True, check=False)
        return "perf record fails here; see kernel.perf_event_paranoid" if trial.returncode else ""

    def run(self) -> Sample:
        recording = self.settings.work / "perf.data"
        command = [*RECORD, f"--output={recording}", "--", *self.command()]
        progress = train(self.settings, command, WEFT_WARM_UP + self.model.updates).process.progress()
        began, ended = progress[WEFT_WARM_UP - 1][0], progress[-1][0]
        script = ["perf", "script", f"--input={recording}", f"--time={began:.6f},{ended:.6f}", "--fields=ip,sym,dso"]
        found = (re.fullmatch(r"\s*[0-9a-f]+ (.*\))\n", line) for _, line in launch(script, self.settings.cores).lines)
        places = Counter(match[1] for match in found if match)
        costs = shares(places, self.ranks * self.threads * (ended - began) / PERIOD)
        counted = {kind: sum(costs[kind].values()) for kind, is_matmul, _ in KINDS if is_matmul and kind in costs}
        remark = " + ".join(f"{kind} {share:.1f}" for kind, share in counted.items())
        return Sample([sum(counted.values())], peak_bytes=0, remark=remark, costs=costs)
