"""Runs clang-tidy on every C++ and CUDA source in git, skipping those that have passed with the same content.

A source is checked with its command from the first build folder that compiles it with the C++ compiler, which for
CUDA sources is the emulated build. A source that no folder compiles gets the flags of another beside it.
The sources of a unity build are checked together, since most of the time goes to the headers that they share.
"""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Version 22 skips system headers, which makes it three times as fast as those before.
TIDY = ["clang-tidy-22", "--quiet", "--extra-arg=-Wno-unknown-warning-option", "--extra-arg=-Wno-error"]


@dataclass(frozen=True)
class Source:
    path: Path
    build: Path
    flags: tuple[str, ...]  # with the compiler first


def output_of(command: list[str], folder: Path = ROOT) -> str:
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def members_of(path: Path) -> list[Path]:
    """The sources that compiling this one compiles."""
    if path.parent.name != "Unity":
        return [path]
    return [Path(name).resolve() for name in re.findall(r'#include "(.*)"', path.read_text())]


def flags_of(command: str) -> tuple[str, ...]:
    """CMake ends a command with -o OBJECT -c SOURCE."""
    words = shlex.split(command)
    return tuple(words[: words.index("-o")])


def find_sources(builds: list[Path]) -> list[Source]:
    known: dict[Path, Source] = {}
    for build in builds:
        for entry in json.loads((build / "compile_commands.json").read_text()):
            source = Source(Path(entry["file"]).resolve(), build, flags_of(entry["command"]))
            if Path(source.flags[0]).name != "nvcc":
                for member in members_of(source.path):
                    known.setdefault(member, source)
    beside = {path.parent: source for path, source in known.items()}
    paths = [ROOT / name for name in output_of(["git", "ls-files", "*.cpp", "*.cu"]).splitlines()]
    return list(dict.fromkeys(known.get(path) or replace(beside[path.parent], path=path) for path in paths))


def content_key(source: Source, settings: str) -> str:
    """A hash of all that the result depends on, the same in any checkout."""
    digest = hashlib.sha256((settings + " ".join(source.flags).replace(str(ROOT), "")).encode())
    rule = output_of([*source.flags, "-M", str(source.path)], source.build)
    for name in re.split(r"(?<!\\)\s+", rule.replace("\\\n", " ").strip())[1:]:
        digest.update((source.build / name.replace("\\ ", " ")).read_bytes().replace(bytes(ROOT), b""))
    return digest.hexdigest()


def check(source: Source, cache: Path, settings: str) -> bool:
    stamp = cache / content_key(source, settings)
    if stamp.exists():
        return True
    command = [*TIDY, str(source.path), "--", *source.flags[1:]]
    result = subprocess.run(command, cwd=source.build, check=False, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
    else:
        stamp.touch()
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("builds", type=Path, nargs="+")
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    configs = output_of(["git", "ls-files", "*.clang-tidy"]).splitlines()
    settings = " ".join([*TIDY, output_of([TIDY[0], "--version"]), *((ROOT / name).read_text() for name in configs)])
    sources = find_sources([build.resolve() for build in arguments.builds])
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = list(pool.map(lambda source: check(source, arguments.cache, settings), sources)).count(False)
    print(f"clang-tidy: {len(sources)} translation units, {failures} with findings")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
