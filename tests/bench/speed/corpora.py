"""The benchmarks' data: made from the public corpora on first use, and kept in the work folder."""

import itertools
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from .process import Command, launch
from .settings import Settings

SPLITS = ("train", "valid", "test")
ENGLISH = (
    *(f"wikitext-2/wiki.{split}.tokens" for split in SPLITS),
    "wikitext-2-raw/wiki.valid.raw",
    "wikitext-2-raw/wiki.test.raw",
    "tinyshakespeare/input.txt",
)
TINY_LINES = 2000


def kept(settings: Settings, name: str, make: Callable[[Path], object]) -> Path:
    """The work folder's entry of this name. If it is new, `make` writes it, and it appears only when whole."""
    path = settings.work / name
    if not path.exists():
        print(f"making {path}", file=sys.stderr)
        staging = settings.work / f"{name}.partial"
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        make(staging / name)
        (staging / name).rename(path)
        staging.rmdir()
    return path


def public(settings: Settings, name: str) -> Path:
    path = settings.corpora / name
    if not path.exists():
        sys.exit(f"there is no {path}. Give --corpora a folder that holds {name}.")
    return path


def join(path: Path, sources: list[Path], most_lines: int | None) -> None:
    with path.open("wb") as text:
        for source in sources:
            with source.open("rb") as lines:
                text.writelines(itertools.islice(lines, most_lines))


def english_text(settings: Settings) -> Path:
    """17 MB of WikiText-2 and Shakespeare."""
    sources = [public(settings, name) for name in ENGLISH]
    return kept(settings, "english.txt", lambda path: join(path, sources, 100 if settings.tiny else None))


def gpt2_files(settings: Settings) -> tuple[Path, Path]:
    return public(settings, "gpt2-bpe/encoder.json"), public(settings, "gpt2-bpe/vocab.bpe")


def gpt2_flags(settings: Settings) -> list[str]:
    encoder, merges = gpt2_files(settings)
    return ["--bpe=gpt2", f"--gpt2-encoder-json={encoder}", f"--gpt2-vocab-bpe={merges}", "--documents=files"]


def prepared(settings: Settings, name: str, command: Command) -> Path:
    return kept(settings, name, lambda path: launch([*command, "--destdir", path], settings.cores))


def token_files(settings: Settings, name: str, text: str, flags: list[str]) -> Path:
    return prepared(settings, name, [settings.weft, "prep", "--trainpref", public(settings, text), *flags])


def gpt2_tokens(settings: Settings) -> Path:
    return token_files(settings, "gpt2-tokens", "wikitext-2-raw/wiki.test.raw", gpt2_flags(settings))


def word_tokens(settings: Settings) -> Path:
    return token_files(settings, "word-tokens", "wikitext-2/wiki.train.tokens", ["--nwordssrc=8192"])


def padded_word_tokens(settings: Settings) -> Path:
    """With as many ids as SmolLM2 has."""
    return token_files(settings, "padded-word-tokens", "wikitext-2/wiki.train.tokens", ["--padding-factor=49152"])


def byte_tokens(settings: Settings) -> Path:
    return token_files(settings, "byte-tokens", "tinyshakespeare/input.txt", ["--bpe=bytes", "--documents=files"])


def multi30k(settings: Settings, name: str, prep: Command) -> Path:
    """`weft prep` and fairseq-preprocess give the same ids, each in its own format."""

    def shorten(folder: Path) -> None:
        folder.mkdir()
        for split, language in itertools.product(SPLITS, ("en", "de")):
            source = public(settings, f"multi30k/{split}.{language}")
            join(folder / source.name, [source], TINY_LINES if split == "train" else 16)

    text = kept(settings, "multi30k-text", shorten) if settings.tiny else public(settings, "multi30k")
    splits = [f"--{split}pref={text / split}" for split in SPLITS]
    return prepared(settings, name, [*prep, "-s", "en", "-t", "de", *splits, "--thresholdsrc=2", "--thresholdtgt=2"])
