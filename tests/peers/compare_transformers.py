"""Compare Weft with transformers: ids, loss and greedy text, then a fine-tune on 2x2 ranks and its export.

    python tests/peers/compare_transformers.py [--windows N] [MODEL...]

A MODEL is a folder, a name on the Hugging Face Hub, or an ARCH+BPE of FROM_SCRATCH, which Weft trains from nothing.
Needs transformers, PyTorch and h5py.
"""

import io
import logging
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import h5py
import huggingface_hub
import numpy
import tokenizers
import torch
import transformers
from comparison import SHARED, Comparison, argument_parser

FROM_SCRATCH = ["gpt2+gpt2", "llama+bytes", "llama+none", "qwen2+bytes", "qwen2+gpt2"]
MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", *FROM_SCRATCH]
TEXT = SHARED / "data/wikitext-2-raw/wiki.test.raw"
PROMPTS = ["The capital of Finland is", "In 1905 , the café served 12 kinds of", "def fibonacci(n):"]
NEW_TOKENS = 20
SHORT = 64  # the length of a sample in training


def load(folder: Path) -> tuple[Any, Any, str]:
    """The model in fp32, its tokenizer, and all that transformers said while loading them."""
    said = io.StringIO()
    handler = logging.StreamHandler(said)
    transformers.logging.add_handler(handler)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        model, report = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    logging.getLogger("transformers").removeHandler(handler)
    complaints = [str(item) for item in [said.getvalue(), *caught, *report.values()] if item]
    return model, tokenizer, " ".join(complaints)


def peer_nats(model: Any, ids: list[int], eos: int, length: int) -> float:  # noqa: ANN401
    """As in Weft, each window's first input is the token before it, and the text's is the end-of-text token."""
    windows = zip(torch.tensor([eos, *ids[:-1]]).split(length), torch.tensor(ids).split(length), strict=True)
    loss = torch.nn.CrossEntropyLoss(reduction="sum")
    with torch.inference_mode():
        return sum(float(loss(model(inputs[None]).logits[0], targets)) for inputs, targets in windows) / len(ids)


def read_ids(path: Path) -> tuple[list[int], dict[str, int]]:
    with h5py.File(path) as file:
        return file["tokens"][:].tolist(), {key: int(file.attrs[key]) for key in ("vocab_size", "eos_id")}


def write_ids(path: Path, ids: list[int], attributes: dict[str, int]) -> None:
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file["tokens"] = numpy.array(ids, dtype=numpy.uint32)
        file.attrs.update(attributes)


def check_export(run: Comparison, name: str) -> None:
    """Of the run in `checkpoints`, which has seen the ids of short.txt in data/test.h5."""
    run.weft("export", "--path", "checkpoints/checkpoint_last.h5", "--out", "export", "--format", "hf")
    model, tokenizer, said = load(run.folder / "export")
    run.check(not said, f"{name}: transformers loads the export with no warning {said}")
    ids, eos = read_ids(run.folder / "data/test.h5")[0], tokenizer.eos_token_id
    lines = tokenizer(
        (run.folder / "short.txt").read_text().splitlines(), add_special_tokens=False, verbose=False
    ).input_ids
    run.check([id_ for line in lines for id_ in [*line, eos]] == ids, f"{name}: its tokenizer gives Weft's ids")
    ours = run.nats("data", "--path", "checkpoints/checkpoint_last.h5")
    run.check_loss(ours, peer_nats(model, ids, eos, SHORT), f"{name}: after training on 2x2, {len(ids)} tokens")


def train(run: Comparison, prep_flags: list[object], train_flags: list[object]) -> None:
    lines = [line.strip() for line in TEXT.read_text().splitlines() if line.strip()]
    (run.folder / "short.txt").write_text("\n".join(lines[:2]) + "\n")
    run.weft("prep", "--only-source", "--trainpref=short.txt", "--testpref=short.txt", "--destdir=data", *prep_flags)
    run.train_on_2x2("data", "--tokens-per-sample", SHORT, "--batch-size=1", "--lr=1e-4", *train_flags)


def compare_pretrained(run: Comparison, name: str, windows: int, length: int) -> None:
    patterns = ["*.json", "merges.txt", "model*.safetensors"]
    is_local = Path(name).is_dir()
    folder = Path(name if is_local else huggingface_hub.snapshot_download(name, allow_patterns=patterns)).resolve()
    model, tokenizer, _ = load(folder)
    bpe: list[object] = ["--bpe", "hf", "--tokenizer-json", folder / "tokenizer.json"]
    run.weft("prep", "--only-source", "--trainpref", TEXT, "--destdir=whole", "--documents=files", *bpe)
    ids, attributes = read_ids(run.folder / "whole/train.h5")
    # Not AutoTokenizer, which in transformers 5 replaces the pre-tokenizer of SmolLM2's file by GPT-2's.
    as_published = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    theirs = as_published.encode(TEXT.read_text(), add_special_tokens=False).ids
    run.check(ids == [*theirs, tokenizer.eos_token_id], f"{name}: the {len(theirs)} ids of {TEXT.name}")

    ids = ids[: windows * length] if windows else ids
    write_ids(run.folder / "windows/test.h5", ids, attributes)
    ours = run.nats("windows", "--path", folder, "--tokens-per-sample", length, "--batch-size=1")
    run.check_loss(ours, peer_nats(model, ids, tokenizer.eos_token_id, length), f"{name}: {len(ids)} tokens")

    texts = []
    for prompt in PROMPTS:
        inputs = tokenizer(prompt, return_tensors="pt")
        continued = model.generate(**inputs, max_new_tokens=NEW_TOKENS, min_new_tokens=1, do_sample=False)
        texts.append(tokenizer.decode(continued[0], skip_special_tokens=True) + "\n")
    output = run.weft("generate", "--cpu", "--path", folder, "--max-len-b", NEW_TOKENS, text="\n".join(PROMPTS) + "\n")
    run.check(output == "".join(texts), f"{name}: greedy continuations {output!r}")

    del model
    train(run, [*bpe, "--documents=lines"], ["--finetune-from-model", folder, "--max-update=1"])
    check_export(run, name)


def compare_from_scratch(run: Comparison, arch: str, bpe: str) -> None:
    files = SHARED / "data/gpt2-bpe"
    gpt2 = ["--gpt2-encoder-json", files / "encoder.json", "--gpt2-vocab-bpe", files / "vocab.bpe"]
    sizes = ["--decoder-layers=2", "--decoder-embed-dim=32", "--decoder-attention-heads=4"]
    sizes += ["--decoder-kv-heads=2"] if arch != "gpt2" else []
    sizes += ["--decoder-ffn-embed-dim=64"] if arch == "qwen2" else []
    flags: list[object] = ["--arch", arch, *sizes, "--max-update=10", "--lr=0.01", "--save-interval=100"]
    train(run, ["--bpe", bpe, *(gpt2 if bpe == "gpt2" else [])], flags)
    check_export(run, f"{arch} with --bpe {bpe}")


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--windows", type=int, default=0, help="score only this many; by default the whole text")
    parser.add_argument("--length", type=int, default=1024, help="of a window, in tokens")
    args = parser.parse_args()
    transformers.logging.disable_progress_bar()
    failures = 0
    for name in args.models:
        with tempfile.TemporaryDirectory() as folder:
            run = Comparison(args.weft, Path(folder))
            if name in FROM_SCRATCH:
                compare_from_scratch(run, *name.split("+"))
            else:
                compare_pretrained(run, name, args.windows, args.length)
            failures += run.failures
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
