#!/usr/bin/env python3
"""Times a mixture of 8 experts with 2 active, against a dense model and against transformers, on the same two cores.

The mixture is Mixtral at an eighth of its width and depth: 4 layers, 512 wide, with experts of 1,792. The dense model
has one MLP as wide as two experts. The vocabulary has 4,096 made-up words, so the head takes under a tenth of the work.
An update is one batch of 8 samples of 512 tokens, with Adam, clipping and the balancing loss.

Each run begins from random weights, and its first update is not timed. A figure is the median of the other updates.
transformers runs with each implementation of experts that suits training on a CPU, and the fastest counts.
A ratio that is to be quoted needs --compile, which lets torch.compile take part.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from speed.contender import FAST_ALLOCATOR
from speed.process import launch
from speed.settings import BENCH, ROOT, has_bf16_instructions, physical_cores, processor

LAYERS, WIDTH, HEADS, KV_HEADS, EXPERT_WIDTH, EXPERTS, ACTIVE = 4, 512, 8, 2, 1792, 8, 2
VOCABULARY, LENGTH = 4096, 512
IMPLEMENTATIONS = ("grouped_mm", "eager")  # batched_mm copies an expert's weights for each token
MODELS = {
    "Weft": f"--arch=mixtral --experts={EXPERTS} --active-experts={ACTIVE} --decoder-ffn-embed-dim={EXPERT_WIDTH}",
    "Weft, dense": f"--arch=llama --decoder-ffn-embed-dim={ACTIVE * EXPERT_WIDTH}",
}
CONFIG = {
    "num_hidden_layers": LAYERS,
    "hidden_size": WIDTH,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV_HEADS,
    "intermediate_size": EXPERT_WIDTH,
    "num_local_experts": EXPERTS,
    "num_experts_per_tok": ACTIVE,
}


class Benchmark:
    def __init__(self, options: argparse.Namespace, work: Path) -> None:
        self.options = options
        self.data = work / "data"
        self.cores = physical_cores()[:2]
        words = [f"w{rank}" for rank in range(1, VOCABULARY - 3)]  # the dictionary adds four
        count = (options.updates + 2) * options.batch_size * LENGTH
        text = words + random.Random(1).choices(words, [1 / rank for rank in range(1, len(words) + 1)], k=count)
        (work / "text").write_text(" ".join(reversed(text)) + "\n")
        launch([options.weft, "prep", f"--trainpref={work / 'text'}", f"--destdir={self.data}"], self.cores)

    def shared_flags(self, precision: str) -> list[str]:
        return [f"--batch-size={self.options.batch_size}"] + ["--bf16"] * (precision == "bf16")

    def weft(self, model: str, precision: str) -> list[float]:
        flags = f"""{MODELS[model]} --decoder-layers={LAYERS} --decoder-embed-dim={WIDTH} --decoder-kv-heads={KV_HEADS}
            --decoder-attention-heads={HEADS} --tokens-per-sample={LENGTH} --max-update={self.options.updates + 1}
            --device=cpu --threads=2 --lr=1e-4 --clip-norm=1 --no-save""".split()
        with tempfile.TemporaryDirectory(dir=self.data.parent) as folder:
            metrics = Path(folder) / "metrics.jsonl"
            flags += [*self.shared_flags(precision), f"--save-dir={folder}", f"--metrics-file={metrics}"]
            launch([self.options.weft, "train", self.data, *flags], self.cores)
            updates = [line for line in map(json.loads, metrics.read_text().splitlines()) if line["kind"] == "update"]
        return [line["seconds"] * self.options.batch_size * LENGTH / line["wpb"] for line in updates[1:]]

    def transformers(self, way: str, precision: str) -> list[float]:
        script = [self.options.torch / "bin/python", BENCH / "mixtral_peer.py", self.data / "train.h5"]
        flags = [f"--config={json.dumps(CONFIG)}", f"--length={LENGTH}", f"--updates={self.options.updates + 1}"]
        flags += [*f"--implementation={way}".replace(", compiled", " --compile").split(), *self.shared_flags(precision)]
        process = launch([*script, *flags], self.cores, {"OMP_NUM_THREADS": "2"} | FAST_ALLOCATOR)
        seconds: list[float] = json.loads(process.last(r"seconds: (\[.*\])"))
        return seconds[1:]

    def report(self, precision: str, ways: list[str]) -> None:
        seconds: dict[str, list[float]] = defaultdict(list)
        for name in [*MODELS, *ways, *reversed(MODELS)] * self.options.rounds:  # so that a drift favours nobody
            seconds[name] += (self.weft if name in MODELS else self.transformers)(name, precision)
            print(f"{precision}, {name}: {[round(each, 2) for each in seconds[name]]}", file=sys.stderr)
        rates = {name: self.options.batch_size * LENGTH / statistics.median(each) for name, each in seconds.items()}
        print(f"\n{precision}, two cores of {processor('model name')}\n\n| program | tokens/s |\n|---|---|")
        for name, rate in rates.items():
            print(f"| {name if name in MODELS else 'transformers, ' + name} | {rate:,.0f} |")
        print(f"\n{rates['Weft'] / rates['Weft, dense']:.0%} of the dense model's speed. The target is 80%.")
        if ways:
            best = max(ways, key=rates.__getitem__)
            print(f"{rates['Weft'] / rates[best]:.2f} times that of transformers, {best}. The target is 1.5.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("--torch", type=Path, help="the folder of an environment with transformers and h5py; without it, Weft alone")
    add("--weft", type=Path, default=ROOT / "build/bin/weft")
    add("--precision", nargs="+", choices=["fp32", "bf16"], default=["fp32"] + ["bf16"] * has_bf16_instructions())
    add("--batch-size", type=int, default=8, help="samples in an update; default: 8")
    add("--updates", type=int, default=3, help="timed in each run; default: 3")
    add("--compile", action="store_true", help="try grouped_mm with torch.compile too")
    add("--rounds", type=int, default=1)
    options = parser.parse_args()
    ways = [*IMPLEMENTATIONS] + ["grouped_mm, compiled"] * options.compile if options.torch else []
    with tempfile.TemporaryDirectory() as work:
        benchmark = Benchmark(options, Path(work))
        for precision in options.precision:
            benchmark.report(precision, ways)


if __name__ == "__main__":
    main()
