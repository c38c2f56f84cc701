"""One side of a comparison: a program, its settings and its work."""

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from .process import Command, Finished, launch
from .results import Sample
from .settings import Settings

# With these glibc keeps freed memory, so PyTorch does not fault its activations in again at each update.
FAST_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "16000000000"}


@dataclass(frozen=True)
class Contender(ABC):
    """Rows share the runs of contenders that are equal."""

    settings: Settings

    @abstractmethod
    def label(self) -> str: ...

    @abstractmethod
    def run(self) -> Sample: ...

    def missing(self) -> str:
        """Why it cannot run here, if it cannot."""
        return ""

    def repeats(self) -> bool:
        """Whether it runs in each round, or only in the first."""
        return True

    def for_memory(self) -> "Contender":
        """The contender whose memory stands for this one's."""
        return self


@dataclass(frozen=True, kw_only=True)
class Peer(Contender):
    """A Python package, in the environment that a flag names."""

    flag: ClassVar[str]
    package: ClassVar[str]
    fast_allocator: bool = False

    def missing(self) -> str:
        return "" if getattr(self.settings, self.flag) else f"needs --{self.flag}"

    def program(self, name: str) -> Path:
        environment: Path = getattr(self.settings, self.flag)
        return environment / "bin" / name

    def version(self) -> str:
        return installed_version(self.program("python"), self.package, self.settings.cores)

    def launch(self, command: Command, threads: int = 2) -> Finished:
        allocator = FAST_ALLOCATOR if self.fast_allocator else {}
        return launch(command, self.settings.cores, {"OMP_NUM_THREADS": str(threads)} | allocator)

    def for_memory(self) -> Contender:
        return replace(self, fast_allocator=False)


@functools.cache
def installed_version(python: Path, package: str, cores: tuple[int, ...]) -> str:
    script = f"import importlib.metadata as m; print('version', m.version('{package}'))"
    return launch([python, "-c", script], cores).last(r"version ([0-9.]*[0-9])")
