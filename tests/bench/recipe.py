#!/usr/bin/env python3
"""How soon input/modern-small.deck reaches the validation loss of an AdamW GPT-2 of its size, on WikiText-2.

Both have the same tokens, length of sample and precision, and one core each. The time is that of the updates. Stages:

  baseline  tunes GPT-2's rate, size of update and beta2. It warms up, falls linearly to 0, and sees no token twice.
  recipe    tunes the deck's rate.
  confirm   finds, for each of two seeds, the shortest whole schedule of the deck that reaches that seed's baseline.
  ablate    takes each ingredient out of the deck, at the deck's length.

Every run's deck and metrics stay in FOLDER, and no run is made twice. A stage makes the runs that it needs of others.
Times can be compared only if all were taken with one build on a quiet machine.
"""

import argparse
import hashlib
import json
import math
import queue
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from speed.process import launch
from speed.settings import ROOT, physical_cores, processor

Deck = dict[str, str]
Item = TypeVar("Item")
Result = TypeVar("Result")

STAGES = ("baseline", "recipe", "confirm", "ablate")
LENGTH_STEP = 0.04  # of the baseline's tokens
QWEN_ONLY = ("decoder-kv-heads", "decoder-head-dim", "decoder-ffn-embed-dim", "rope-theta")


def side_by_side(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    with ThreadPoolExecutor(max_workers=16) as pool:
        return list(pool.map(work, items))


def read_deck(path: Path) -> Deck:
    lines = [line.partition("#")[0].partition("=") for line in path.read_text().splitlines()]
    return {name.strip(): value.strip() or "true" for name, _, value in lines if name.strip()}


def without(deck: Deck, *names: str) -> Deck:
    return {name: value for name, value in deck.items() if name not in names}


def update_tokens(deck: Deck) -> int:
    return int(deck["tokens-per-sample"]) * int(deck["batch-size"]) * int(deck["batches-per-update"])


def tokens_of(deck: Deck) -> int:
    return update_tokens(deck) * int(deck["max-update"])


def stretched(deck: Deck, tokens: float) -> Deck:
    """The same shape of schedule over this many tokens."""
    factor = tokens / tokens_of(deck)
    counts = [name for name in ("warmup-updates", "decay-updates", "max-update") if name in deck]
    return deck | {name: str(round(int(deck[name]) * factor)) for name in counts}


def with_update_of(deck: Deck, tokens: int) -> Deck:
    """Over the same tokens in all. A micro-batch has at most eight samples."""
    samples = tokens // int(deck["tokens-per-sample"])
    sizes = {"batch-size": str(min(samples, 8)), "batches-per-update": str(max(samples // 8, 1))}
    return stretched(deck | sizes, tokens_of(deck))


def as_gpt2(deck: Deck) -> Deck:
    sizes = {"arch": "gpt2", "max-target-positions": deck["tokens-per-sample"]}
    return without(deck, *QWEN_ONLY) | sizes | {"dropout": "0", "attention-dropout": "0"}


def with_adamw(deck: Deck) -> Deck:
    return deck | {"optimizer": "cpu_adam", "weight-decay-on": "matrices"}


def with_schedule(deck: Deck, name: str) -> Deck:
    return without(deck, "decay-updates") | {"lr-scheduler": name}


@dataclass(frozen=True)
class Run:
    deck: Deck
    nats: float
    seconds: float
    parameters: int
    metrics: Path


def best_of(runs: Iterable[Run]) -> Run:
    return min(runs, key=lambda run: run.nats)


class Study:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.deck = read_deck(options.deck)
        self.data = options.folder / "data"
        self.idle_cores: queue.Queue[int] = queue.Queue()
        for core in physical_cores()[: options.cores]:
            self.idle_cores.put(core)
        self.locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        if not (self.data / "valid.h5").exists():
            splits = [f"--{split}pref={options.corpus}/wiki.{split}.tokens" for split in ("train", "valid")]
            flags = ["--bpe=hf", "--vocab-size=4096", "--documents=lines", f"--destdir={self.data}"]
            launch([options.weft, "prep", *flags, *splits], physical_cores())

    def run(self, deck: Deck) -> Run:
        text = "".join(f"{name} = {value}\n" for name, value in sorted(({"seed": "1"} | deck).items()))
        name = hashlib.sha256(text.encode()).hexdigest()[:12]
        metrics = self.options.folder / f"{name}.jsonl"
        with self.locks[name]:
            if not metrics.exists():
                self.train(text, metrics)
        lines = defaultdict(list)
        for line in map(json.loads, metrics.read_text().splitlines()):
            lines[line["kind"]].append(line)
        seconds = sum(line["seconds"] for line in lines["update"])
        return Run(deck, lines["valid"][-1]["loss"] * math.log(2), seconds, lines["start"][0]["parameters"], metrics)

    def train(self, text: str, metrics: Path) -> None:
        deck, partial = metrics.with_suffix(".deck"), metrics.with_suffix(".partial")
        deck.write_text(text)
        partial.unlink(missing_ok=True)
        flags = ["--device=cpu", "--threads=1", "--required-batch-size-multiple=1", "--max-epoch=1", "--no-save"]
        files = [f"--input={deck}", f"--metrics-file={partial}", f"--save-dir={metrics.with_suffix('')}"]
        core = self.idle_cores.get()
        try:
            process = launch([self.options.weft, "train", self.data, *flags, *files], [core])
        finally:
            self.idle_cores.put(core)
        if process.last(r"has reached its (\S+)") != "--max-update":
            sys.exit(f"{deck} is longer than an epoch.")
        partial.rename(metrics)
        print(f"{deck}: {process.last(r'subset . (loss [0-9.]+)')} bits", file=sys.stderr)

    def sweep(self, deck: Deck, factors: Iterable[float] = (0.5, 1, 2)) -> list[Run]:
        """By rate. It goes on by factors of 2 until the best has a worse one on either side."""

        def at(rate: float) -> Run:
            return self.run(deck | {"lr": f"{rate:g}"})

        runs = side_by_side(at, [float(deck["lr"]) * factor for factor in factors])
        while (best := best_of(runs)) in (runs[0], runs[-1]):
            rate = float(best.deck["lr"])
            runs = [at(rate / 2), *runs] if best is runs[0] else [*runs, at(rate * 2)]
        return runs

    def baseline(self) -> list[Run]:
        """The rates, then another beta2, then half and twice the size of update, and the rates again if one helped."""
        deck = with_schedule(with_adamw(as_gpt2(without(self.deck, "z-loss"))), "polynomial_decay")
        updates = self.options.tokens // 1024
        deck = with_update_of(deck, 1024) | {"max-update": str(updates), "warmup-updates": str(updates // 10)}
        runs = self.sweep(deck | {"lr": "0.002"}, (0.5, 1, 2, 4))
        first = best_of(runs)
        runs.append(self.run(first.deck | {"adam-betas": "(0.9, 0.99)"}))
        runs += side_by_side(self.run, [with_update_of(best_of(runs).deck, tokens) for tokens in (512, 2048)])
        if (best := best_of(runs)) is not first:
            runs += [run for run in self.sweep(best.deck, (0.5, 1, 2, 4)) if run not in runs]
        return runs

    def recipe(self) -> list[Run]:
        return self.sweep(self.deck, (0.25, 0.5, 1, 2))

    def confirm(self) -> list[tuple[Run, Run]]:
        """For each seed, the baseline and the shortest run that is as good; or, if none is, one of equal tokens."""
        baseline, recipe = best_of(self.baseline()).deck, best_of(self.recipe()).deck
        step = LENGTH_STEP * tokens_of(baseline)

        def race(seed: str) -> tuple[Run, Run]:
            def over(steps: int) -> Run:
                return self.run(stretched(recipe, tokens_of(recipe) + steps * step) | {"seed": seed})

            target, steps = self.run(baseline | {"seed": seed}), 0
            while over(steps).nats > target.nats and tokens_of(over(steps).deck) < tokens_of(baseline):
                steps += 1
            while steps <= 0 and over(steps - 1).nats <= target.nats:
                steps -= 1
            return target, over(steps)

        return side_by_side(race, ("1", "2"))

    def ablate(self) -> list[tuple[str, Run]]:
        """The rate is tuned again where the model or the optimizer changes."""
        baseline, recipe = best_of(self.baseline()).deck, best_of(self.recipe()).deck
        adamw = with_update_of(with_adamw(recipe), update_tokens(baseline))
        adamw |= {name: baseline[name] for name in ("lr", "adam-betas")}
        changes = [
            ("none", recipe, False),
            ("AdamW for Muon, with the baseline's size of update and betas", adamw, True),
            ("GPT-2's block for Qwen3's", as_gpt2(recipe), True),
            ("no norm on queries and keys (`llama`)", recipe | {"arch": "llama"}, True),
            ("`cosine` for `wsd`", with_schedule(recipe, "cosine"), False),
            ("weight decay on gains too", recipe | {"weight-decay-on": "all"}, False),
            ("no z-loss", without(recipe, "z-loss"), False),
        ]
        return side_by_side(lambda c: (c[0], best_of(self.sweep(c[1])) if c[2] else self.run(c[1])), changes)


def print_table(heading: list[str], rows: Iterable[list[str]]) -> None:
    print(f"\n| {' | '.join(heading)} |\n{'|---' * len(heading)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |")


def print_runs(first: str, runs: Iterable[tuple[str, Run]], last: str, figure: Callable[[Run], str]) -> None:
    def cells(run: Run) -> list[str]:
        sizes = [f"{update_tokens(run.deck):,}", f"{int(run.deck['max-update']):,}"]
        return [run.deck["lr"], *sizes, f"{run.nats:.3f}", f"{run.seconds:.1f}", figure(run)]

    heading = [first, "rate", "tokens an update", "updates", "loss, nats", "seconds", last]
    print_table(heading, ([name, *cells(run)] for name, run in runs))


def report(study: Study, stage: str) -> None:
    if stage == "confirm":
        races = study.confirm()
        seconds = {target.deck["seed"]: target.seconds for target, _ in races}
        names = ("GPT-2, AdamW", "the recipe")
        rows = [(f"{n}, seed {run.deck['seed']}", run) for race in races for n, run in zip(names, race, strict=True)]
        print_runs("run", rows, "time over GPT-2's", lambda run: f"{run.seconds / seconds[run.deck['seed']]:.2f}")
        met = all(run.nats <= target.nats and run.seconds <= 0.6 * target.seconds for target, run in races)
        print(f"\nThe target, GPT-2's loss in 0.6 of its time with both seeds, is {'met' if met else 'missed'}.")
    elif stage == "ablate":
        rows = study.ablate()
        print_runs("change to the deck", rows, "loss added", lambda run: f"{run.nats - rows[0][1].nats:+.3f}")
    else:
        runs: list[Run] = getattr(study, stage)()
        rows = [(f"{stage}, betas {run.deck['adam-betas']}", run) for run in runs]
        print_runs("run", rows, "parameters", lambda run: f"{run.parameters:,}")


def add_study_arguments(parser: argparse.ArgumentParser, deck: str) -> None:
    add = parser.add_argument
    add("folder", type=Path)
    add("--weft", type=lambda text: Path(text).resolve(), default=ROOT / "build/bin/weft")
    add("--corpus", type=Path, default=ROOT.parent / "shared/data/wikitext-2", help="has wiki.train.tokens")
    add("--deck", type=Path, default=ROOT / "input" / deck)
    add("--cores", type=int, default=2, help="runs at a time; default: 2")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_study_arguments(parser, "modern-small.deck")
    add = parser.add_argument
    add("--stages", nargs="+", choices=STAGES, default=STAGES, help="default: all")
    add("--tokens", type=int, default=2_048_000, help="that the baseline trains on; default: 2048000")
    options = parser.parse_args()
    study = Study(options)
    side_by_side(lambda stage: getattr(study, stage)(), options.stages)
    print(f"Each run on one core of {processor('model name')}")
    for stage in options.stages:
        report(study, stage)


if __name__ == "__main__":
    main()
