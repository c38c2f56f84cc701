"""Starts the shipped program, and reads what a training run reports."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from .process import Command, Finished, launch
from .settings import Settings

COLLECTIVES = ("gather", "reduce-scatter", "all-reduce")


def weft_command(settings: Settings, subcommand: str, ranks: int = 2, threads: int = 1) -> Command:
    # mpirun's own binding could leave the cores that the peers get.
    launcher = ["mpirun", "--bind-to", "none", "-np", str(ranks)] if ranks > 1 else []
    return [*launcher, settings.weft, subcommand, "--device=cpu", f"--threads={threads}"]


def precision_flags(precision: str) -> list[str]:
    return [] if precision == "fp32" else [f"--{precision}"]


@dataclass
class Training:
    process: Finished
    updates: list[tuple[int, float]]  # the tokens and seconds of each
    audits: list[float]  # how many of those seconds were an audit
    collectives: list[float]  # and how many rank 0 spent on gathering and reducing

    def limit(self) -> float:
        """Tokens/s at the peak that Weft measures as it starts, or 0 if it knows none."""
        _, line = max(self.process.progress(), key=lambda entry: entry[1]["wps"])
        return 100 * line["wps"] / line["mfu"] if line.get("mfu") else 0


def train(settings: Settings, command: Command, updates: int) -> Training:
    """Runs a `weft train` command for this many updates, with no saving or validation."""
    with tempfile.TemporaryDirectory(dir=settings.work) as folder:
        metrics = Path(folder) / "metrics.jsonl"
        flags = [f"--max-update={updates}", "--no-save", f"--save-dir={folder}", "--disable-validation"]
        flags += [f"--metrics-file={metrics}", "--log-format=json", "--log-interval=1"]
        process = launch([*command, *flags], settings.cores)
        lines = [json.loads(line) for line in metrics.read_text().splitlines()]
    lines = [line for line in lines if line["kind"] == "update"]
    audits = [line["phases"].get("audit", 0) for line in lines]
    collectives = [sum(line["phases"].get(phase, 0) for phase in COLLECTIVES) for line in lines]
    return Training(process, [(line["wpb"], line["seconds"]) for line in lines], audits, collectives)
