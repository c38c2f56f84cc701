"""What the command line chose, and what this machine offers."""

import os
from dataclasses import dataclass
from pathlib import Path

BENCH = Path(__file__).resolve().parent.parent
ROOT = BENCH.parent.parent


@dataclass(frozen=True)
class Settings:
    weft: Path
    corpora: Path
    work: Path
    torch: Path | None  # the folder of a Python environment
    fairseq: Path | None  # the same
    cores: tuple[int, ...]
    rounds: int | None  # None leaves it to each row
    updates: int | None  # the same
    torch_bf16: bool  # whether PyTorch meets Weft's bf16 with its own
    compile: bool
    tiny: bool


def processor(field: str) -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        name, _, value = line.partition(":")
        if name.strip() == field:
            return value.strip()
    return ""


def has_bf16_instructions() -> bool:
    flags = (processor("flags") or processor("Features")).split()
    return not {"avx512_bf16", "amx_bf16", "bf16"}.isdisjoint(flags)


def physical_cores() -> list[int]:
    """One hardware thread of each core that this process may use."""
    threads: dict[str, int] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        threads.setdefault(siblings.read_text() if siblings.exists() else str(cpu), cpu)
    return list(threads.values())
