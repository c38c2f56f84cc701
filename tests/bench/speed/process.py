"""Runs a command on given cores, and measures its time and memory in the same way whoever wrote it."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[str | Path]

ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1",
}


@dataclass
class Finished:
    began: float  # all times are of the monotonic clock
    ended: float
    lines: list[tuple[float, str]]  # of both output streams, each with the time at which it came
    peak_bytes: int  # resident, of the largest process

    def last(self, pattern: str) -> str:
        """The group of the pattern's last match."""
        output = "".join(text for _, text in self.lines)
        matches: list[str] = re.findall(pattern, output)
        if not matches:
            sys.exit(f"nothing matches {pattern} in this output:\n{output}")
        return matches[-1]

    def progress(self) -> list[tuple[float, dict[str, float]]]:
        """The training lines of fairseq's and Weft's --log-format=json."""
        found = [(when, re.search(r"train_inner[^{]*(\{.*\})", text)) for when, text in self.lines]
        return [(when, {k: float(v) for k, v in json.loads(line[1]).items() if v}) for when, line in found if line]


def launch(command: Command, cores: Sequence[int], environment: Mapping[str, str] | None = None) -> Finished:
    """Ends the benchmark if the command fails."""
    pinned = ["taskset", "--cpu-list", ",".join(map(str, cores)), *map(str, command)]
    variables = os.environ | ENVIRONMENT | dict(environment or {})
    began = time.monotonic()
    with subprocess.Popen(
        pinned, env=variables, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as child:
        lines = [(time.monotonic(), line) for line in child.stdout or ()]
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode != 0:
        sys.exit(f"{' '.join(pinned)} failed:\n{''.join(text for _, text in lines)}")
    return Finished(began, time.monotonic(), lines, usage.ru_maxrss * 1024)
