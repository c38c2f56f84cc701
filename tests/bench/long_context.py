#!/usr/bin/env python3
"""Measures what --context-parallel gains on CPUs, for a small Llama with one long sample in each update.

Every rank has one thread. Speed is that of the updates after the first, and is given only for as many ranks as there
are cores. A rank's activations are how much its peak resident memory exceeds that of the same job on short samples,
so they include all else that grows with the length, such as attention's scratch memory.
"""

import argparse
import json
import random
import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path

from speed.process import launch
from speed.settings import ROOT, physical_cores, processor

MODEL = (
    "--arch=llama --decoder-layers=6 --decoder-embed-dim=256 --decoder-ffn-embed-dim=896 --decoder-attention-heads=4"
)
WORDS = 8000
SHORT = 64


@dataclass
class Run:
    tokens_per_second: float
    peak_bytes: int
    losses: list[float]


class Benchmark:
    def __init__(self, options: argparse.Namespace, work: Path) -> None:
        self.options = options
        self.work = work
        self.cores = physical_cores()
        draw = random.Random(1)
        lines = options.length * (options.updates + 1) // 100
        text = "".join(" ".join(f"w{draw.randrange(WORDS)}" for _ in range(99)) + "\n" for _ in range(lines))
        (work / "train.txt").write_text(text)
        launch([options.weft, "prep", f"--trainpref={work / 'train.txt'}", f"--destdir={work / 'data'}"], self.cores)

    def train(self, ranks: int, length: int, updates: int) -> Run:
        folder = self.work / f"{ranks}-{length}"
        metrics = folder.with_suffix(".jsonl")
        flags = [*MODEL.split(), "--device=cpu", "--threads=1", "--lr=1e-3", "--batch-size=1", "--batches-per-update=1"]
        flags += [f"--tokens-per-sample={length}", f"--context-parallel={ranks}", f"--max-update={updates}"]
        flags += ["--no-save", f"--save-dir={folder}", f"--metrics-file={metrics}", *self.options.flags.split()]
        launcher = ["mpirun", "--oversubscribe", "--bind-to", "none", "-np", str(ranks)]
        process = launch([*launcher, self.options.weft, "train", self.work / "data", *flags], self.cores[:ranks])
        lines = [line for line in map(json.loads, metrics.read_text().splitlines()) if line["kind"] == "update"]
        rate = statistics.median(line["wpb"] / line["seconds"] for line in lines[1:] or lines)
        return Run(rate, process.peak_bytes, [line["loss"] for line in lines])

    def report(self) -> None:
        print(f"{processor('model name')}; {self.options.length:,} tokens; {MODEL} {self.options.flags}\n")
        print("| N | tokens/s | against one rank | activations, MiB | times N, against one rank | loss differs by |")
        print("|--:|--:|--:|--:|--:|--:|")
        first: tuple[Run, int] | None = None
        for ranks in (1, 2, 4):
            is_timed = ranks <= len(self.cores)
            run = self.train(ranks, self.options.length, self.options.updates if is_timed else 1)
            activations = run.peak_bytes - self.train(ranks, SHORT, len(run.losses)).peak_bytes
            one, all_activations = first = first or (run, activations)
            rate = run.tokens_per_second
            speed = f"{rate:,.0f} | {rate / one.tokens_per_second:.2f}" if is_timed else " | "
            memory = f"{activations / 2**20:,.0f} | {ranks * activations / all_activations:.3f}"
            difference = max(abs(loss - other) for loss, other in zip(run.losses, one.losses, strict=False))
            print(f"| {ranks} | {speed} | {memory} | {difference:.1e} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("--weft", type=Path, default=ROOT / "build/bin/weft")
    add("--length", type=int, default=16384, help="of a sample; default: 16384")
    add("--updates", type=int, default=2, help="of a run that is timed; default: 2")
    add("--flags", default="", help="more for `weft train`, such as --flags='--bf16 --recompute blocks'")
    with tempfile.TemporaryDirectory() as work:
        Benchmark(parser.parse_args(), Path(work)).report()


if __name__ == "__main__":
    main()
