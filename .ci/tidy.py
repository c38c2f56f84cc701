"""Runs clang-tidy on every C++ and CUDA source in git, skipping those that have passed with the same content.

A source is checked with its command from the first build folder that compiles it with the C++ compiler, which for
CUDA sources is the emulated build. A source that no folder compiles gets the flags that clang-tidy infers.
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
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Version 22 skips system headers, which makes it three times as fast as those before.
TIDY = ["clang-tidy-22", "--quiet", "--extra-arg=-Wno-unknown-warning-option", "--extra-arg=-Wno-error"]


@dataclass(frozen=True)
class Source:
    path: Path
    build: Path
    command: tuple[str, ...]  # empty if no build folder compiles it


def output_of(command: list[str], folder: Path = ROOT) -> str:
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def members_of(path: Path) -> list[Path]:
    """The sources that compiling this one compiles."""
    if path.parent.name != "Unity":
        return [path]
    return [Path(name).resolve() for name in re.findall(r'#include "(.*)"', path.read_text())]


def commands_of(build: Path) -> list[dict[str, str]]:
    """The build's commands. build/tidy gets one more for each member, from which clang-tidy infers its neighbours'."""
    entries: list[dict[str, str]] = json.loads((build / "compile_commands.json").read_text())
    of_members = [
        entry | {"file": str(member), "command": entry["command"].replace(entry["file"], str(member))}
        for entry in entries
        for member in members_of(Path(entry["file"]))
        if member != Path(entry["file"])
    ]
    (build / "tidy").mkdir(exist_ok=True)
    (build / "tidy/compile_commands.json").write_text(json.dumps(entries + of_members))
    return entries


def find_sources(builds: list[Path]) -> list[Source]:
    known: dict[Path, Source] = {}
    for build in builds:
        for entry in commands_of(build):
            source = Source(Path(entry["file"]).resolve(), build, tuple(shlex.split(entry["command"])))
            if Path(source.command[0]).name != "nvcc":
                for member in members_of(source.path):
                    known.setdefault(member, source)
    paths = [ROOT / name for name in output_of(["git", "ls-files", "*.cpp", "*.cu"]).splitlines()]
    return list(dict.fromkeys(known.get(path, Source(path, builds[0], ())) for path in paths))


def content_key(source: Source, settings: str) -> str:
    """A hash of all that the result depends on, the same in any checkout."""
    digest = hashlib.sha256((settings + " ".join(source.command).replace(str(ROOT), "")).encode())
    output = source.command.index("-o")
    rule = output_of([*source.command[:output], *source.command[output + 2 :], "-M"], source.build)
    for name in re.split(r"(?<!\\)\s+", rule.replace("\\\n", " ").strip())[1:]:
        digest.update((source.build / name.replace("\\ ", " ")).read_bytes().replace(bytes(ROOT), b""))
    return digest.hexdigest()


def check(source: Source, cache: Path, settings: str) -> bool:
    stamp = cache / content_key(source, settings) if source.command else None
    if stamp and stamp.exists():
        return True
    command: list[str | Path] = [*TIDY, "-p", source.build / "tidy", source.path]
    result = subprocess.run(command, check=False, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
    elif stamp:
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
