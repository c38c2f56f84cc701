"""Text to tokens on one core, in MB/s."""

import tempfile
from dataclasses import dataclass

from . import corpora
from .contender import Contender, Peer
from .process import Command, launch
from .results import Sample
from .settings import BENCH, Settings


def megabytes(settings: Settings) -> float:
    return corpora.english_text(settings).stat().st_size / 1e6


def whole_command(settings: Settings, command: Command) -> Sample:
    """Times it from launch to exit, so with its start-up, reading and writing."""
    with tempfile.TemporaryDirectory(dir=settings.work) as folder:
        flags: Command = ["--trainpref", corpora.english_text(settings), "--only-source", "--workers=1"]
        process = launch([*command, *flags, f"--destdir={folder}/data"], settings.cores[:1])
    return Sample([megabytes(settings) / (process.ended - process.began)], process.peak_bytes)


@dataclass(frozen=True)
class WeftPrep(Contender):
    gpt2: bool

    def label(self) -> str:
        return "weft prep"

    def run(self) -> Sample:
        flags = corpora.gpt2_flags(self.settings) if self.gpt2 else []
        return whole_command(self.settings, [self.settings.weft, "prep", *flags])


class FairseqPreprocess(Peer):
    flag = package = "fairseq"

    def label(self) -> str:
        return f"fairseq-preprocess {self.version()}"

    def run(self) -> Sample:
        return whole_command(self.settings, [self.program("fairseq-preprocess")])


class Tiktoken(Peer):
    flag, package = "torch", "tiktoken"

    def label(self) -> str:
        return f"tiktoken {self.version()}, encoding alone"

    def run(self) -> Sample:
        files = [corpora.english_text(self.settings), *corpora.gpt2_files(self.settings)]
        process = launch([self.program("python"), BENCH / "tiktoken_peer.py", *files], self.settings.cores[:1])
        return Sample([megabytes(self.settings) / float(process.last(r"seconds: (\S+)"))], process.peak_bytes)
