"""Compares `weft prep --bpe hf` with the tokenizers library, or records the cases that tokenize_test replays.

compare_tokenizers.py compare build/bin/weft wiki.test.raw gpt2/tokenizer.json SmolLM2/tokenizer.json
compare_tokenizers.py folders build/bin/weft wiki.test.raw,pairs.fi pythia-70m opus-mt-en-fi
compare_tokenizers.py record tests/tokenize/hf_cases.json

`compare` takes each text whole, and a byte-level tokenizer also with Llama 3's pattern and ignore_merges. It gives the
processor time of both programs for the texts' lines, loading included. `folders` compares `weft prep --model` with
transformers' AutoTokenizer, by lines, and gives the times of Weft and of the tokenizers library, or of transformers
where that runs SentencePiece. Both add awkward texts. Needs tokenizers, transformers and h5py.
"""

import itertools
import json
import random
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import h5py
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

Json = dict[str, Any]

LLAMA_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)
ALPHABET = [
    *"   \n\n\r\t\x04\x1c\x85\xa0\u3000''sSl\u017fé字。7012½٣.-!\u0301😀\u200b\ufeff",
    *["\r\n", "RE", "ll", "the", " the", "ing", "<|endoftext|>", "<|im_end|>", "<|end", "<a>", "<a>>", "b<a"],
]
SCRIPTS = [
    *["e\u0323\u0301", "a\u0308", "\u0301\u0323", "\u212b", "\ufb01", "\uff21", "\uff76\uff9e", "\u1112\u1161\u11ab"],
    *["한국어", "東京は", "Привет", "γειά", "مرحبا", "שָׁלוֹם", "नमस्ते", "\u0958", "สวัสดี", "தமிழ்", "ሰላም", "Việt"],
    *[
        "👩\u200d👩\u200d👧",
        "👍🏽",
        "🇫🇮",
        "❤\ufe0f",
        "    ",
        " " * 30,
        "\u180e",
        "▁",
        "<mask>",
        "</s>",
        "<|end|>",
        "<unk>",
    ],
]


def awkward_text(generator: random.Random, length: int, alphabet: list[str] = ALPHABET) -> str:
    return "".join(generator.choices(alphabet, k=length))


def byte_level(use_regex: bool) -> Json:
    return {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": use_regex}


def like_llama() -> Json:
    split = {"type": "Split", "pattern": {"Regex": LLAMA_PATTERN}, "behavior": "Isolated", "invert": False}
    return {
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, byte_level(False)]},
        "model": {"ignore_merges": True},
    }


def with_digits(alone: bool) -> Json:
    steps = [{"type": "Digits", "individual_digits": alone}, byte_level(True)]
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}


def patched(base: Json, patch: Json) -> Json:
    """A JSON merge patch."""
    result = dict(base)
    for key, value in patch.items():
        if value is None:
            del result[key]
        else:
            result[key] = patched(result.get(key) or {}, value) if isinstance(value, dict) else value
    return result


def library_ids(description: Json, texts: list[str]) -> list[list[int]]:
    tokenizer = Tokenizer.from_str(json.dumps(description))
    return [encoding.ids for encoding in tokenizer.encode_batch_fast(texts, add_special_tokens=False)]


def record(path: Path) -> None:
    generator = random.Random(1)
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = trainers.BpeTrainer(
        vocab_size=400,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        special_tokens=["<|endoftext|>"],
        show_progress=False,
    )
    tokenizer.train_from_iterator([awkward_text(generator, 3) for _ in range(5000)], trainer)
    base = json.loads(tokenizer.to_str())
    base["pre_tokenizer"] = byte_level(True)
    vocabulary = base["model"]["vocab"]
    vocabulary["Ġthing"] = len(vocabulary)  # which no merge makes
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "special": False}
    new_ids = itertools.count(len(vocabulary))
    for number, text in enumerate(["<a>", "<a>>", "b<a", "   "]):
        token = {"id": vocabulary.get(text) or next(new_ids), "content": text, "normalized": number > 1}
        base["added_tokens"].append(token | flags)
    patches = {
        "gpt2": {},
        "llama3": like_llama(),
        "single digits": with_digits(True),
        "runs of digits": with_digits(False),
        "missing byte": {"model": {"vocab": {"\u0113": None, "<spare>": vocabulary["\u0113"]}}},
    }
    texts = ["", "the thing's 12345 'RE\r\n\r\n  x", "b<a>>b<a t\x13he"]
    texts += [awkward_text(generator, 40) for _ in range(8)]
    ids = {name: library_ids(patched(base, patch), texts) for name, patch in patches.items()}
    cases = {"tokenizer": base, "patches": patches, "texts": texts, "ids": ids}
    lines = [f'"{key}":{json.dumps(value, separators=(",", ":"))}' for key, value in cases.items()]
    path.write_text("{" + ",\n".join(lines) + "}\n")


def weft_ids(weft: str, flags: list[object], texts: list[str]) -> tuple[list[list[int]], float]:
    """Each text is a document. Also gives the processor time."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if "files" in flags:
            for number, text in enumerate(texts):
                (folder / f"text{number:04}").write_bytes(text.encode())
        else:
            (folder / "text.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        command = [weft, "prep", "--trainpref", folder / "text*", "--destdir", folder / "out", "--workers", 1, *flags]
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([str(word) for word in command], check=True, stdout=subprocess.DEVNULL)
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        with h5py.File(folder / "out/train.h5") as file:
            tokens, offsets = file["tokens"][:].tolist(), file["offsets"][:].tolist()
    return [tokens[offsets[number] : offsets[number + 1] - 1] for number in range(len(texts))], seconds


def with_awkward(texts: list[str], length: int) -> list[str]:
    generator = random.Random(2)
    return texts + [awkward_text(generator, length, ALPHABET + SCRIPTS) for _ in range(300)]


def report(name: str, texts: list[str], ours: list[list[int]], theirs: list[list[int]]) -> bool:
    differing = [text for text, a, b in zip(texts, ours, theirs, strict=True) if a != b]
    example = f", such as {min(differing, key=len)[:200]!a}" if differing else ""
    print(f"{name}: {sum(map(len, theirs))} ids in {len(texts)} texts, of which {len(differing)} differ{example}")
    return not differing


def compare(weft: str, whole: list[str], tokenizers: list[Path]) -> bool:
    texts = with_awkward(whole, 100)
    lines = [line for text in whole for line in text.split("\n")]
    same = True
    for path in tokenizers:
        original = json.loads(path.read_bytes())
        runs = [("by lines", original, lines, "jsonl"), ("as it is", original, texts, "files")]
        if (original["pre_tokenizer"] or {}).get("type") == "ByteLevel":
            runs.append(("like Llama 3", patched(original, like_llama()), texts, "files"))
        for name, description, documents, kind in runs:
            with tempfile.TemporaryDirectory() as folder:
                for settings in path.parent.glob("*config.json"):
                    shutil.copy(settings, folder)
                Path(folder, "tokenizer.json").write_text(json.dumps(description))
                flags: list[object] = ["--bpe", "hf", "--tokenizer-json", Path(folder, "tokenizer.json")]
                ours, seconds = weft_ids(weft, [*flags, "--documents", kind], documents)
                start = time.process_time()
                tokenizer = Tokenizer.from_file(str(Path(folder, "tokenizer.json")))
            tokenizer.no_truncation()
            tokenizer.no_padding()
            encodings = tokenizer.encode_batch_fast(documents, add_special_tokens=False)
            times = f" ({seconds:.2f} s, the library {time.process_time() - start:.2f} s)" if kind == "jsonl" else ""
            same &= report(f"{path}, {name}{times}", documents, ours, [encoding.ids for encoding in encodings])
    return same


def compare_folders(weft: str, whole: list[str], folders: list[Path]) -> bool:
    from transformers import AutoTokenizer  # which takes seconds to import

    texts = with_awkward([line for text in whole for line in text.split("\n")], 10)
    same = True
    for folder in folders:
        tokenizer = AutoTokenizer.from_pretrained(folder)
        start = time.process_time()
        theirs = tokenizer(texts, add_special_tokens=False)["input_ids"]
        if tokenizer.is_fast:  # the library alone, with its loading
            description = tokenizer.backend_tokenizer.to_str()
            start = time.process_time()
            Tokenizer.from_str(description).encode_batch_fast(texts, add_special_tokens=False)
        peer = f"{'the library' if tokenizer.is_fast else 'transformers'} {time.process_time() - start:.2f} s"
        ours, seconds = weft_ids(weft, ["--model", folder], texts)
        same &= report(f"{folder} ({seconds:.2f} s, {peer})", texts, ours, theirs)
    return same


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["record", cases_path]:
            record(Path(cases_path))
        case ["compare" | "folders" as mode, program, text_paths, *paths] if paths:
            contents = [Path(path).read_bytes().decode() for path in text_paths.split(",")]
            run = compare if mode == "compare" else compare_folders
            sys.exit(0 if run(program, contents, [Path(path) for path in paths]) else 1)
        case _:
            sys.exit(__doc__)
