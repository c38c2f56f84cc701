#!/usr/bin/env python3
"""Runs Weft and each peer in turn on the same two cores, for several rounds, and prints one Markdown table.

Each run replaces its rows in the file of raw results, and the table shows all rows of that file. So rows can be run
apart, each with its own --rounds and --updates. Without a peer's flag, Weft is timed alone.

The peers can come from conda-forge:
  micromamba create -p TORCH -c conda-forge python=3.13 pytorch-cpu=2.14 numpy h5py tiktoken transformers
  micromamba create -p FAIRSEQ -c conda-forge python=3.10 fairseq=0.12.3 'pytorch=*=cpu*'

CORPORA holds wikitext-2/wiki.{train,valid,test}.tokens, wikitext-2-raw/wiki.{valid,test}.raw,
tinyshakespeare/input.txt, multi30k/{train,valid,test}.{en,de} and gpt2-bpe/{encoder.json,vocab.bpe}.
"""

import argparse
import itertools
import os
import sys
import textwrap
from pathlib import Path

from speed import results, table
from speed.process import launch
from speed.rounds import Rounds
from speed.rows import ROWS, default_rounds, group_of
from speed.settings import ROOT, Settings, has_bf16_instructions, physical_cores, processor


def absolute(text: str) -> Path:
    return Path(text).absolute()


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    usual, optional = (" ".join(name for name in ROWS if ROWS[name].optional == kind) for kind in (False, True))
    paragraphs = [
        f"Rows that run by default, or by the first word of their names: {usual}",
        f"Rows that run only by name, or with `all`: {optional}. The bleu rows and decode train the whole Multi30k "
        "recipe, and keep it in the work folder.",
    ]
    epilog = "\n\n".join(textwrap.fill(text, 110, break_on_hyphens=False) for text in paragraphs)
    parser = argparse.ArgumentParser(description=__doc__, epilog=epilog, formatter_class=argparse.RawTextHelpFormatter)
    shared = Path(os.environ.get("WEFT_SHARED_DIR", ROOT.parent / "shared"))
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="see below")
    add("--corpora", type=absolute, default=shared / "data", help="default: data in $WEFT_SHARED_DIR or ../shared")
    add("--torch", type=absolute, help="the folder of an environment with PyTorch and the rest above")
    add("--fairseq", type=absolute, help="the folder of an environment with fairseq")
    add("--weft", type=absolute, default=ROOT / "build/bin/weft", help="the program; default: build/bin/weft")
    add("--work", type=absolute, default=ROOT / "build/bench", help="keeps data and results; default: build/bench")
    add("--results", type=absolute, help="the raw figures; default: results.json in the work folder")
    add("--print", action="store_true", help="run nothing, and print the table again")
    add("--cores", type=int, nargs=2, metavar="CPU", help="default: the first two physical cores")
    add("--rounds", type=count, help="default: 3, and 9 for startup")
    add("--updates", type=count, help="timed in each run; default: 3 for small, 50 for multi30k, or else 2")
    add("--compile", action="store_true", help="let torch.compile enter the trial for PyTorch's fastest configuration")
    add("--force-bf16", action="store_true", help="run PyTorch in bf16 even on a processor with no such instructions")
    add("--tiny", action="store_true", help="shrink models and texts, to try the benchmark itself; works in WORK/tiny")
    return parser


def chosen_rows(words: list[str]) -> list[str]:
    def matches(word: str) -> set[str]:
        names = {name for name in ROWS if word in (name, "all") or (word == group_of(name) and not ROWS[name].optional)}
        return names or sys.exit(f"there is no row {word}. Choose from: {' '.join(ROWS)}")

    chosen = {name for word in words for name in matches(word)}
    return [name for name, row in ROWS.items() if (name in chosen if words else not row.optional)]


def make_settings(options: argparse.Namespace, work: Path) -> Settings:
    cores = tuple(options.cores or physical_cores()[:2])
    if len(set(cores) & os.sched_getaffinity(0)) < 2:
        sys.exit(f"the benchmark needs two cores. Give --cores two of {sorted(os.sched_getaffinity(0))}.")
    if not options.weft.is_file():
        sys.exit(f"there is no {options.weft}. Build it, or give --weft.")
    for flag, environment in (("--torch", options.torch), ("--fairseq", options.fairseq)):
        if environment and not (environment / "bin/python").exists():
            sys.exit(f"{flag} {environment} has no bin/python. Give the folder of a Python environment.")
    given = ("weft", "corpora", "torch", "fairseq", "rounds", "updates", "compile", "tiny")
    torch_bf16 = options.force_bf16 or has_bf16_instructions()
    return Settings(**{name: getattr(options, name) for name in given}, work=work, cores=cores, torch_bf16=torch_bf16)


def measure(settings: Settings, names: list[str], path: Path) -> None:
    version = launch([settings.weft, "--version"], settings.cores).last(r"\A(.*)")
    machine = f"{version}, on two cores of {processor('model name') or os.uname().machine}."
    machine += " **Tiny sizes: these figures mean nothing.**" * settings.tiny
    known = results.load(path)
    for group, members in itertools.groupby(names, group_of):
        print(f"== {group}", file=sys.stderr)
        plans = {name: ROWS[name].plan(settings) for name in members}
        rounds = Rounds([each for plan in plans.values() for each in plan], settings.rounds or default_rounds(group))
        known |= {name: [rounds.line(comparison, machine) for comparison in plan] for name, plan in plans.items()}
        results.save(path, known)


def main() -> None:
    options = make_parser().parse_intermixed_args()
    names = chosen_rows(options.rows)
    work = options.work / "tiny" if options.tiny else options.work
    path = options.results or work / "results.json"
    if not options.print:
        settings = make_settings(options, work)
        for folder in (work, path.parent):
            folder.mkdir(parents=True, exist_ok=True)
        measure(settings, names, path)
    known = results.load(path)
    lines = [line for name in (names if options.print and options.rows else ROWS) for line in known.get(name, [])]
    if not lines:
        sys.exit(f"{path} has no such results. Run without --print first.")
    print(table.report(lines))


if __name__ == "__main__":
    main()
