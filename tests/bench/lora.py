#!/usr/bin/env python3
"""Times LoRA on conversations of mixed lengths, in Weft and in transformers with PEFT, on the same two cores.

Each program trains one epoch of the same token file, with the same limit on a batch's tokens, Adam and clipping. The
conversations are sentences of WikiText-2, dealt into turns. PEFT runs once for each way of batching:

  padded   grouped by length
  packed   without padding, kept apart by transformers' mask
  varlen   the same, with attention taken for each conversation alone

It gets a first update that is not timed, and Weft gets none. Its memory is that of its fastest way, in a run without
the allocator's settings for speed.
"""

import argparse
import json
import math
import random
import re
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from speed.contender import FAST_ALLOCATOR
from speed.process import launch
from speed.settings import BENCH, ROOT, has_bf16_instructions, physical_cores, processor

BATCHINGS = ("padded", "packed", "varlen")
MOST_WORDS = 400  # of a conversation


@dataclass
class Run:
    counted: int
    seconds: float
    nats: float
    peak_bytes: int

    @property
    def rate(self) -> float:
        return self.counted / self.seconds


def write_conversations(path: Path, text: Path, count: int) -> None:
    """Of one to three exchanges. A turn's length is log-normal, and a reply is twice as long as a question."""
    draw = random.Random(1)
    words = " ".join(line for line in text.read_text().splitlines() if not line.startswith(" =")).split()

    def turn(role: str, median: int) -> dict[str, str]:
        first = draw.randrange(len(words) - MOST_WORDS)
        return {
            "role": role,
            "content": " ".join(words[first : first + math.ceil(median * draw.lognormvariate(0, 0.8))]),
        }

    lines: list[str] = []
    while len(lines) < count:
        turns = [each for _ in range(draw.randint(1, 3)) for each in (turn("user", 18), turn("assistant", 36))]
        if sum(len(each["content"].split()) for each in turns) <= MOST_WORDS:
            lines.append(json.dumps({"messages": turns}) + "\n")
    path.write_text("".join(lines))


class Benchmark:
    def __init__(self, options: argparse.Namespace, work: Path) -> None:
        self.options = options
        self.work = work
        self.cores = physical_cores()[:2]
        self.shared_flags = [f"--max-tokens={options.max_tokens}", f"--lora-rank={options.lora_rank}"]
        self.shared_flags += ["--bf16"] * (options.precision == "bf16")

    def prepare(self, name: str, count: int) -> Path:
        text = self.work / f"{name}.jsonl"
        write_conversations(text, self.options.text, count)
        flags = [f"--model={self.options.model}", "--documents=chat", f"--trainpref={text}"]
        launch([self.options.weft, "prep", *flags, f"--destdir={self.work / name}"], self.cores)
        return self.work / name

    def weft_flags(self, data: Path) -> list[str]:
        flags = [str(data), f"--finetune-from-model={self.options.model}", "--device=cpu", "--lr=1e-4", "--clip-norm=1"]
        return [*flags, f"--tokens-per-sample={self.options.max_tokens}", *self.shared_flags]

    def weft(self, data: Path, ranks: int) -> Run:
        launcher = ["mpirun", "--bind-to", "none", "-np", str(ranks)] if ranks > 1 else []
        with tempfile.TemporaryDirectory(dir=self.work) as folder:
            metrics = Path(folder) / "metrics.jsonl"
            flags = [f"--threads={2 // ranks}", "--max-epoch=1", "--no-save", f"--save-dir={folder}"]
            command = [*launcher, self.options.weft, "train", *self.weft_flags(data), *flags]
            process = launch([*command, f"--metrics-file={metrics}"], self.cores)
            updates = [line for line in map(json.loads, metrics.read_text().splitlines()) if line["kind"] == "update"]
        counted = sum(line["wpb"] for line in updates)
        nats = sum(line["wpb"] * line["loss"] for line in updates) * math.log(2) / counted
        return Run(counted, sum(line["seconds"] for line in updates), nats, ranks * process.peak_bytes)

    def fill(self, data: Path) -> str:
        """What Weft says of its micro-batches."""
        flags = ["--max-update=1", "--no-save", f"--save-dir={self.work / 'fill'}"]
        process = launch([self.options.weft, "train", *self.weft_flags(data), *flags], self.cores)
        return process.last(r"([0-9.]+%) full")

    def peft(self, data: Path, way: str, for_memory: bool = False) -> Run:
        flags = re.sub(", compiled", " --compile", f"--batching={way}").split() + ["--most-batches=1"] * for_memory
        script = [self.options.torch / "bin/python", BENCH / "peft_peer.py", self.options.model, data / "train.h5"]
        environment = {"OMP_NUM_THREADS": "2"} | ({} if for_memory else FAST_ALLOCATOR)
        process = launch([*script, *flags, *self.shared_flags], self.cores, environment)
        return Run(**json.loads(process.last(r"result: (\{.*\})")), peak_bytes=process.peak_bytes)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("model", type=Path, help="a folder, such as that of HuggingFaceTB/SmolLM2-135M-Instruct")
    add("--torch", type=Path, required=True, help="the folder of an environment with PEFT, transformers and h5py")
    add("--weft", type=Path, default=ROOT / "build/bin/weft")
    add("--text", type=Path, default=ROOT.parent / "shared/data/wikitext-2-raw/wiki.test.raw")
    add("--conversations", type=int, default=64, help="in the epoch that is timed; default: 64")
    add("--max-tokens", type=int, default=1024, help="of a batch; default: 1024")
    add("--lora-rank", type=int, default=16)
    add("--precision", choices=["fp32", "bf16"], default="bf16" if has_bf16_instructions() else "fp32")
    add("--ranks", type=int, choices=[1, 2], default=1, help="Weft's; their memory is added up")
    add("--batching", nargs="+", choices=BATCHINGS, default=BATCHINGS, help="PEFT's ways; default: all")
    add("--compile", action="store_true", help="try each of them with torch.compile too")
    add("--rounds", type=int, default=1)
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    ways = [way + suffix for way in options.batching for suffix in ["", ", compiled"][: 1 + options.compile]]
    runs: dict[str, list[Run]] = {name: [] for name in ["Weft", *ways]}
    with tempfile.TemporaryDirectory() as work:
        benchmark = Benchmark(options, Path(work))
        data = benchmark.prepare("timed", options.conversations)
        for _ in range(options.rounds):
            for name, done in runs.items():
                done.append(benchmark.weft(data, options.ranks) if name == "Weft" else benchmark.peft(data, name))
                print(f"{name}: {done[-1]}", file=sys.stderr)
        if len({run.counted for done in runs.values() for run in done}) != 1:
            sys.exit("the programs did not count the same tokens.")
        rates = {name: statistics.median(run.rate for run in done) for name, done in runs.items()}
        best = max(ways, key=rates.__getitem__)
        ours, theirs = runs["Weft"][0].peak_bytes, benchmark.peft(data, best, for_memory=True).peak_bytes
        fill = benchmark.fill(benchmark.prepare("many", 2000))

    print(f"{options.precision}, {runs['Weft'][0].counted:,} counted tokens, two cores of {processor('model name')}\n")
    print("| program | counted tokens/s | mean loss, nats |\n|---|---|---|")
    for name, rate in rates.items():
        print(f"| {name if name == 'Weft' else 'PEFT, ' + name} | {rate:,.1f} | {runs[name][0].nats:.3f} |")
    print(f"\nSpeed: {rates['Weft'] / rates[best]:.2f} times that of PEFT, {best}. The target is 1.5.")
    print(f"Peak memory: {ours / 1e9:.2f} GB against {theirs / 1e9:.2f} GB, or {ours / theirs:.2f}. The target is 0.5.")
    print(f"Micro-batches of 2,000 such conversations are {fill} full. The target is 97%.")


if __name__ == "__main__":
    main()
