"""The Multi30k recipe in Weft on two ranks and in fairseq on two threads, at the same tokens in an update."""

import hashlib
import tempfile
from dataclasses import dataclass
from pathlib import Path

from . import corpora
from .contender import Contender, Peer
from .process import Command, Finished, launch
from .results import Sample
from .settings import BENCH, ROOT, Settings
from .weft import precision_flags, train, weft_command

DECK = ROOT / "input/multi30k.deck"
BLEU = r"BLEU4 = ([0-9.]+)"


def warm_up(settings: Settings) -> int:
    return 2 if settings.tiny else 10


def updates_in_all(settings: Settings) -> int:
    return warm_up(settings) + (settings.updates or (2 if settings.tiny else 50))


def recipe_flags(settings: Settings) -> list[str]:
    return ["--max-update=2"] if settings.tiny else []


def search_flags(settings: Settings) -> list[str]:
    return ["--beam=5", "--quiet", *(["--max-len-b=8"] if settings.tiny else [])]


def overall_rate(updates: list[tuple[float, float]]) -> float:
    """Batches differ, so a run gives one figure: its target tokens over its seconds."""
    return sum(tokens for tokens, _ in updates) / sum(seconds for _, seconds in updates)


def decoding_speed(process: Finished, processes: int) -> Sample:
    rate = float(process.last(r"([0-9.]+) tokens/s"))
    return Sample([rate], process.peak_bytes, processes, remark=f"BLEU {process.last(BLEU)}")


@dataclass(frozen=True)
class WeftTraining(Contender):
    precision: str

    def label(self) -> str:
        return f"Weft, {self.precision}"

    def data(self) -> Path:
        return corpora.multi30k(self.settings, "multi30k-tokens", [self.settings.weft, "prep"])

    def command(self) -> Command:
        return [*weft_command(self.settings, "train"), self.data(), "--input", DECK, *precision_flags(self.precision)]

    def run(self) -> Sample:
        training = train(self.settings, self.command(), updates_in_all(self.settings))
        rate = overall_rate([*training.updates[warm_up(self.settings) :]])
        return Sample([rate], training.process.peak_bytes, 2, training.limit())

    def trained(self) -> Path:
        """The whole recipe's last checkpoint, which is kept for as long as the program and the deck stay the same."""
        settings = self.settings
        with settings.weft.open("rb") as program:
            digest = hashlib.file_digest(program, lambda: hashlib.sha256(DECK.read_bytes())).hexdigest()
        command = [*self.command(), *recipe_flags(settings), "--save-dir"]
        name = f"recipe-{self.precision}-{digest[:12]}"
        folder = corpora.kept(settings, name, lambda path: launch([*command, path], settings.cores))
        return folder / "checkpoint_last.h5"

    def translate(self) -> Finished:
        command = [*weft_command(self.settings, "generate"), self.data(), "--path", self.trained()]
        return launch([*command, *search_flags(self.settings)], self.settings.cores)


class WeftWaiting(WeftTraining):
    """The percentage of the time in which a rank waits for the other.

    Collectives also copy and add. That is the same work in each update, so it is what they take in their quickest.
    """

    def run(self) -> Sample:
        training = train(self.settings, self.command(), updates_in_all(self.settings))
        collectives = training.collectives[warm_up(self.settings) :]
        seconds = sum(each for _, each in training.updates[warm_up(self.settings) :])
        copying = 100 * min(collectives) * len(collectives) / seconds
        waiting = 100 * sum(collectives) / seconds - copying
        return Sample([waiting], peak_bytes=0, remark=f"and {copying:.1f} % copying")


class WeftDecoding(WeftTraining):
    def label(self) -> str:
        return "weft generate"

    def run(self) -> Sample:
        return decoding_speed(self.translate(), 2)


class WeftBleu(WeftTraining):
    def repeats(self) -> bool:
        return False

    def run(self) -> Sample:
        return Sample([float(self.translate().last(BLEU))], peak_bytes=0)


class FairseqTraining(Peer):
    """In fp32, since fairseq has no bf16 on CPUs."""

    flag = package = "fairseq"

    def label(self) -> str:
        return f"fairseq {self.version()}, fp32"

    def repeats(self) -> bool:
        return self.fast_allocator

    def data(self) -> Path:
        return corpora.multi30k(self.settings, "multi30k-data-bin", [self.program("fairseq-preprocess")])

    def train(self, folder: Path, more: list[str]) -> Finished:
        """Gives fairseq the deck as its command line, with an update in one batch."""
        flags = ["--cpu", "--optimizer=adam", "--decoder-embed-dim=128", "--decoder-ffn-embed-dim=512"]
        for line in DECK.read_text().splitlines():
            name, _, value = (part.strip() for part in line.partition("="))
            if name and not name.startswith("#") and name != "max-tokens":
                name = "max-tokens" if name == "tokens-per-update" else name
                flags.append(f"--{name}" if value in ("", "true") else f"--{name}={value}")
        flags += ["--disable-validation", f"--save-dir={folder}", *more]
        return self.launch([self.program("fairseq-train"), self.data(), *flags])

    def run(self) -> Sample:
        skipped = warm_up(self.settings)
        updates = updates_in_all(self.settings) if self.fast_allocator else skipped + 1
        with tempfile.TemporaryDirectory(dir=self.settings.work) as folder:
            flags = [f"--max-update={updates}", "--no-save", "--log-format=json", "--log-interval=1"]
            process = self.train(Path(folder), flags)
        timed = [(line["wpb"], line["wpb"] / line["wps"]) for _, line in process.progress()[skipped:]]
        return Sample([overall_rate(timed)], process.peak_bytes)

    def translate(self, checkpoint: Path) -> Finished:
        command: Command = [self.program("fairseq-generate"), self.data(), "--path", checkpoint]
        return self.launch([*command, "--cpu", "--batch-size=128", *search_flags(self.settings)])


@dataclass(frozen=True)
class FairseqDecoding(FairseqTraining):
    """With the weights that Weft trained, so the two BLEU scores must agree."""

    source: WeftTraining

    def label(self) -> str:
        return f"fairseq-generate {self.version()}"

    def run(self) -> Sample:
        settings, weights = self.settings, self.source.trained()

        def convert(folder: Path) -> None:
            self.train(folder, ["--max-update=1"])
            export = folder / "export"
            launch([settings.weft, "export", "--path", weights, "--format=fairseq", "--out", export], settings.cores)
            script = [self.program("python"), BENCH / "fairseq_weights.py"]
            self.launch([*script, folder / "checkpoint_last.pt", export / "model.safetensors"])

        folder = corpora.kept(settings, f"{weights.parent.name}-in-fairseq", convert)
        return decoding_speed(self.translate(folder / "checkpoint_last.pt"), 1)


class FairseqBleu(FairseqTraining):
    def repeats(self) -> bool:
        return False

    def for_memory(self) -> Contender:
        return self

    def run(self) -> Sample:
        name = f"recipe-fairseq-{self.version()}"
        folder = corpora.kept(self.settings, name, lambda path: self.train(path, recipe_flags(self.settings)))
        return Sample([float(self.translate(folder / "checkpoint_last.pt").last(BLEU))], peak_bytes=0)
