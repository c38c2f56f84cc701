"""Measures how Weft's costs grow, and fails if one grows faster than docs/performance.md says.

It needs h5py, GNU time and Open MPI 4, and about 1 GB of disk on a file system that has sparse files.
"""

import argparse
import json
import math
import os
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy

ROOT = Path(__file__).resolve().parent.parent.parent
MIB = 1 << 20
ON_THIS_HOST = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}
QUICKSTART = ["--input", ROOT / "input/quickstart.deck"]

Command = Sequence[object]


def run(command: Command) -> float | None:
    """Returns the seconds from the launch to the log line of the first update, if there is one."""
    words = [str(word) for word in command]
    began, first_update, output = time.perf_counter(), None, []
    with subprocess.Popen(
        words, env=os.environ | ON_THIS_HOST, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        for line in process.stdout or ():
            output.append(line)
            if first_update is None and "train_inner" in line:
                first_update = time.perf_counter() - began
    if process.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{''.join(output)}")
    return first_update


@dataclass
class Launches:
    median: float  # seconds to the end of the first update
    least: float
    peak_mib: float  # resident, on the largest rank


@dataclass
class Bench:
    weft: Path
    text: Path
    gpt2: Path
    rounds: int
    work: Path
    failures: int = 0

    def claim(self, holds: bool, words: str) -> None:
        print(f"{'ok' if holds else 'FAILED'}: {words}", flush=True)
        self.failures += not holds

    def corpus(self, bpe: str) -> Path:
        """The text's token files, with its first kilobyte for validation."""
        data, valid = self.work / bpe, self.work / "valid.txt"
        if not data.exists():
            valid.write_text(self.text.read_text()[:1000])
            run([self.weft, "prep", "--bpe", bpe, "--trainpref", self.text, "--validpref", valid, "--destdir", data])
        return data

    def train(self, data: Path, flags: Command, mpirun: Command = ("-np", 2), updates: int = 1) -> tuple[float, float]:
        """Returns the seconds to the end of the first update, and the peak memory in MiB."""
        with tempfile.TemporaryDirectory(dir=self.work) as folder:
            command = ["mpirun", *mpirun, self.weft, "train", data, *flags, "--log-interval", 1]
            seconds = run([*command, "--max-update", updates, "--save-dir", folder])
            end = json.loads((Path(folder) / "metrics.jsonl").read_text().splitlines()[-1])
        if seconds is None:
            sys.exit(f"the run on {data} logged no update")
        return seconds, end["peak_bytes"] / MIB

    def in_turn(self, runs: dict[str, tuple[Path, Command]]) -> list[Launches]:
        rounds = [[self.train(*each) for each in runs.values()] for _ in range(self.rounds)]
        results = []
        print(f"{'':34}{'seconds':>9}{'least':>7}{'most':>7}{'MiB a rank':>12}")
        for name, launches in zip(runs, zip(*rounds, strict=True), strict=True):
            seconds, peaks = zip(*launches, strict=True)
            results.append(each := Launches(statistics.median(seconds), min(seconds), statistics.median(peaks)))
            print(f"{name:34}{each.median:9.2f}{each.least:7.2f}{max(seconds):7.2f}{each.peak_mib:12.1f}")
        return results


def is_at_most_linear(xs: Sequence[float], ys: Sequence[float]) -> bool:
    """Whether the last step is no steeper than those before it, to within 15%."""
    before = max(0, (ys[-2] - ys[0]) / (xs[-2] - xs[0]))
    return (ys[-1] - ys[-2]) / (xs[-1] - xs[-2]) <= 1.15 * before


def start_up(bench: Bench) -> None:
    wikitext = ["--input", ROOT / "input/wikitext-2.deck"]
    results = bench.in_turn(
        {"quickstart.deck": (bench.corpus("bytes"), QUICKSTART), "wikitext-2.deck": (bench.corpus("none"), wikitext)}
    )
    bench.claim(all(launches.median < 1.5 for launches in results), "the first update ends within 1.5 s")


def sequence_length(bench: Bench) -> None:
    lengths = [1024, 2048, 4096, 8192, 16384]
    model = ["--arch", "gpt2", "--decoder-layers", 2, "--decoder-embed-dim", 64, "--decoder-attention-heads", 2]
    peaks = []
    print(f"{'tokens':>7}{'MiB':>9}")
    for length in lengths:
        flags = [*model, "--tokens-per-sample", length, "--max-target-positions", length, "--batch-size", 1]
        flags += ["--lr", 1e-4, "--device", "cpu", "--disable-validation"]
        peaks.append(bench.train(bench.corpus("bytes"), flags, ["-np", 1])[1])
        print(f"{length:7}{peaks[-1]:9.1f}")
    bench.claim(is_at_most_linear(lengths, peaks), "memory is linear in the sequence length")


# In both formats the index is real, with a document for each 1,000 tokens. The ids are a hole in the file, so all 0.
DOCUMENT = 1000


def write_token_file(folder: Path, tokens: int) -> None:
    with h5py.File(folder / "train.h5", "w") as file:
        file.attrs["vocab_size"] = 1004
        file["offsets"] = numpy.arange(0, tokens + 1, DOCUMENT, dtype=numpy.uint64)
        file.create_dataset("tokens", (tokens,), dtype=numpy.uint16)[-1] = 0


def write_data_bin(folder: Path, tokens: int) -> None:
    uint16_code, documents = 8, tokens // DOCUMENT
    (folder / "dict.txt").write_text("".join(f"{word} 1\n" for word in range(1000)))
    with (folder / "train.bin").open("wb") as ids:
        ids.truncate(2 * tokens)
    with (folder / "train.idx").open("wb") as index:
        index.write(b"MMIDIDX\0\0" + struct.pack("<QBQ", 1, uint16_code, documents))
        index.write(numpy.full(documents, DOCUMENT, dtype="<i4").tobytes())
        index.write(numpy.arange(0, 2 * tokens, 2 * DOCUMENT, dtype="<i8").tobytes())


def corpus_size(bench: Bench) -> None:
    for kind, write in (("token file", write_token_file), ("data-bin", write_data_bin)):
        runs: dict[str, tuple[Path, Command]] = {}
        for tokens in (100_000_000, 5_000_000_000):
            data = bench.work / f"{kind}-{tokens}"
            data.mkdir()
            write(data, tokens)
            runs[f"{kind}, {tokens:,} tokens"] = (data, [*QUICKSTART, "--disable-validation"])
        small, large = bench.in_turn(runs)
        bench.claim(large.least <= 1.1 * small.least, f"start-up time is flat in the size of a {kind}")
        bench.claim(large.peak_mib <= small.peak_mib + 2, f"memory is flat in the size of a {kind}")


def random_words(size: int, seed: int) -> bytes:
    """Lines of ten words of seven letters, which hardly ever recur."""
    letters = numpy.random.default_rng(seed).integers(ord("a"), ord("z") + 1, size, dtype=numpy.uint8)
    letters[7::8] = ord(" ")
    letters[79::80] = ord("\n")
    return bytes(letters)


def text_size(bench: Bench) -> None:
    text = bench.text.read_bytes()
    gpt2 = ["--bpe", "gpt2", "--gpt2-encoder-json", bench.gpt2 / "encoder.json"]
    gpt2 += ["--gpt2-vocab-bpe", bench.gpt2 / "vocab.bpe"]
    cases: dict[str, tuple[Command, Callable[[int], bytes]]] = {
        "words": ([], lambda _: text),
        "gpt2": (gpt2, lambda _: text),
        "gpt2 on words that never recur": (gpt2, lambda part: random_words(10_000_000, part)),
    }
    print(f"{'':32}{'MB of text':>10}{'MiB':>8}")
    for name, (flags, make_part) in cases.items():
        peaks = []
        for parts in (1, 10):
            with tempfile.TemporaryDirectory(dir=bench.work) as folder:
                source, peak = Path(folder) / "text", Path(folder) / "peak"
                with source.open("wb") as file:
                    file.writelines(make_part(part) for part in range(parts))
                prep = [bench.weft, "prep", *flags, "--workers", 1, "--trainpref", source, "--destdir", folder]
                run(["time", "--format=%M", f"--output={peak}", *prep])
                peaks.append(int(peak.read_text()) / 1024)
                print(f"{name:32}{source.stat().st_size / 1e6:10.0f}{peaks[-1]:8.1f}")
        bench.claim(peaks[1] <= 1.1 * peaks[0], f"prep's memory is constant: {name}")


@dataclass
class Traffic:
    """By sender and receiver."""

    messages: Counter[tuple[int, int]]
    size: Counter[tuple[int, int]]

    def __sub__(self, other: "Traffic") -> "Traffic":
        return Traffic(self.messages - other.messages, self.size - other.size)

    def of_busiest_rank(self, shared_by: int = 1) -> tuple[float, float]:
        """Messages and bytes, sent and received."""

        def most(by_pair: Counter[tuple[int, int]]) -> float:
            by_rank: Counter[int] = Counter()
            for (sender, receiver), count in by_pair.items():
                by_rank[sender] += count
                by_rank[receiver] += count
            return max(by_rank.values()) / shared_by

        return most(self.messages), most(self.size)

    def in_a_beat(self, most_beats: int) -> tuple[float, float]:
        """Ranks skip beats while they wait, so each pair's share is rounded up to whole messages."""
        messages = {pair: math.ceil(count / most_beats) for pair, count in self.messages.items()}
        size = {pair: count * round(self.size[pair] / self.messages[pair]) for pair, count in messages.items()}
        return Traffic(Counter(messages), Counter(size)).of_busiest_rank()


def count_traffic(bench: Bench, ranks: int, updates: int, heartbeat_timeout: int) -> tuple[Traffic, Traffic]:
    """What Open MPI sent to carry out collectives, and what Weft sent from rank to rank."""
    flags = ["--arch", "gpt2", "--decoder-layers", 1, "--decoder-embed-dim", 32, "--decoder-attention-heads", 1]
    flags += ["--tokens-per-sample", 32, "--max-target-positions", 32, "--batch-size", 1, "--batch-size-valid", 64]
    flags += ["--update-freq", 2, "--lr", 1e-4, "--shard-size", 2, "--device", "cpu", "--save-interval-updates", 5]
    flags += ["--heartbeat-timeout", heartbeat_timeout]
    kinds = {"I": Traffic(Counter(), Counter()), "E": Traffic(Counter(), Counter())}
    with tempfile.TemporaryDirectory(dir=bench.work) as folder:
        settings = {"pml": "ob1,monitoring", "btl": "self,vader", "mpi_yield_when_idle": 1, "pml_monitoring_enable": 2}
        settings |= {"pml_monitoring_enable_output": 3, "pml_monitoring_filename": f"{folder}/rank"}
        mpirun = [word for setting in settings.items() for word in ("--mca", *setting)]
        # The rank with the most memory makes one broadcast. A second thread makes that rank 0 in every run.
        threads = ["sh", "-c", 'OMP_NUM_THREADS=$((1 + !OMPI_COMM_WORLD_RANK)) exec "$@"', "sh"]
        bench.train(bench.corpus("bytes"), flags, [*mpirun, "--oversubscribe", "-np", ranks, *threads], updates)
        for rank in range(ranks):
            for kind, *words in map(str.split, Path(f"{folder}/rank.{rank}.prof").read_text().splitlines()):
                if kind in kinds:  # I SENDER RECEIVER 80 bytes 10 msgs sent
                    pair = int(words[0]), int(words[1])
                    kinds[kind].size[pair], kinds[kind].messages[pair] = int(words[2]), int(words[4])
    return kinds["I"], kinds["E"]


def rank_count(bench: Bench) -> None:
    counts = [4, 16, 64]
    table: dict[str, list[float]] = {}
    once = []
    for ranks in counts:
        # Differences between runs leave out the start and the end.
        control, direct = count_traffic(bench, ranks, 5, 0)
        longer_control, longer_direct = count_traffic(bench, ranks, 10, 0)
        watched_control, watched_direct = count_traffic(bench, ranks, 5, 300)
        update = (longer_control - control).of_busiest_rank(5)
        beats = max((watched_direct - direct).messages.values())
        census, ring = (watched_control - control).in_a_beat(beats), (watched_direct - direct).in_a_beat(beats)
        once.append((control - (longer_control - control)).of_busiest_rank())
        for name, value in {
            "control messages in an update": update[0],
            "control bytes in an update": update[1],
            "messages in a heartbeat": census[0] + ring[0],
            "bytes in a heartbeat": census[1] + ring[1],
            "other bytes in an update": (longer_direct - direct).of_busiest_rank(5)[1],
        }.items():
            table.setdefault(name, []).append(value)
    print(f"{'ranks':32}" + "".join(f"{ranks:11}" for ranks in counts))
    messages, sizes = zip(*once, strict=True)
    for name, values in (
        table | {"messages once in a launch": [*messages], "bytes once in a launch": [*sizes]}
    ).items():
        print(f"{name:32}" + "".join(f"{value:11.1f}" for value in values))
    for name, values in table.items():
        bench.claim(
            is_at_most_linear([math.log2(ranks) for ranks in counts], values), f"{name} are at most logarithmic"
        )


PARTS = {"start": start_up, "length": sequence_length, "corpus": corpus_size, "text": text_size, "ranks": rank_count}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("text", type=Path, help="about 10 MB of words, such as WikiText-2's wiki.train.tokens")
    parser.add_argument("gpt2", type=Path, help="a folder with GPT-2's encoder.json and vocab.bpe")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), help="the parts to run")
    parser.add_argument("--rounds", type=int, default=5, help="launches for each time")
    parser.add_argument("--weft", type=Path, default=ROOT / "build/bin/weft", help="the program")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        bench = Bench(options.weft, options.text, options.gpt2, options.rounds, Path(work))
        for name in options.only:
            print(f"== {name}", flush=True)
            PARTS[name](bench)
    sys.exit(1 if bench.failures else 0)


if __name__ == "__main__":
    main()
