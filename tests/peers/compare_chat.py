"""Compares `weft prep --documents chat` and `weft generate --chat` with transformers, on a real model's template.

It needs torch, transformers, Jinja2 and h5py.
"""

import json
import os
import random
import sys
import tempfile
from itertools import pairwise
from pathlib import Path
from typing import Any

import h5py
from comparison import Comparison, argument_parser
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

Messages = list[dict[str, str]]

WORDS = ["The", "ferry", "leaves", "at", "9:45,", "naïve", "東京", "🙂", "x<y", "\n", "\n\n-", " ", '"so"', "{a}"]


def conversations(count: int) -> list[Messages]:
    draw = random.Random(1)

    def message(role: str) -> dict[str, str]:
        return {"role": role, "content": " ".join([draw.choice(WORDS[:9]), *draw.choices(WORDS, k=draw.randrange(40))])}

    return [
        [message(role) for role in ["system"] * draw.randrange(2) + ["user", "assistant"] * draw.randint(1, 4)]
        for _ in range(count)
    ]


def prepare(comparison: Comparison, model: Path, name: str, chats: list[Messages]) -> list[tuple[list[int], list[int]]]:
    (comparison.folder / "chats.jsonl").write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats))
    comparison.weft("prep", "--model", model, "--documents=chat", "--trainpref=chats.jsonl", "--destdir", name)
    with h5py.File(comparison.folder / name / "train.h5") as file:
        ids, scored, offsets = (file[array][:].tolist() for array in ("tokens", "scored", "offsets"))
    return [(ids[begin:end], scored[begin:end]) for begin, end in pairwise(offsets)]


def expected(tokenizer: Any, chat: Messages) -> tuple[list[int], list[int]]:  # noqa: ANN401
    """For a template that only appends: a reply runs from its prompt through the next end token."""
    ids = tokenizer.apply_chat_template(chat, return_dict=False)
    scored = [0] * len(ids)
    for at, message in enumerate(chat):
        if message["role"] == "assistant":
            begin = len(tokenizer.apply_chat_template(chat[:at], add_generation_prompt=True, return_dict=False))
            end = ids.index(tokenizer.eos_token_id, begin) + 1
            scored[begin:end] = [1] * (end - begin)
    return ids, scored


def compare_samples(comparison: Comparison, model: Path) -> None:
    # Not AutoTokenizer, which in transformers 5 replaces the pre-tokenizer of SmolLM2's file by GPT-2's.
    tokenizer = PreTrainedTokenizerFast.from_pretrained(model)
    chats = conversations(300)
    ours = prepare(comparison, model, "data", chats)
    tokens = sum(len(ids) for ids, _ in ours)
    comparison.check(
        ours == [expected(tokenizer, chat) for chat in chats], f"ids and masks of {len(chats)} chats, {tokens} tokens"
    )
    typed = [
        {"role": "user", "content": f"Say {tokenizer.eos_token} or {tokenizer.bos_token}x."},
        {"role": "assistant", "content": "No."},
    ]
    before, text, after = tokenizer.apply_chat_template(typed, tokenize=False).partition(typed[0]["content"])
    theirs = []
    for part in (before, text, after):
        theirs += tokenizer.encode(part, add_special_tokens=False, split_special_tokens=part is text)
    comparison.check(prepare(comparison, model, "typed", [typed])[0][0] == theirs, "typed control tokens stay text")


def compare_replies(comparison: Comparison, model: Path) -> None:
    comparison.weft("export", "--path", model, "--out=out", "--format=hf")
    tokenizer = AutoTokenizer.from_pretrained(comparison.folder / "out")
    network = AutoModelForCausalLM.from_pretrained(comparison.folder / "out", dtype="float32")
    lines = ["What is the capital of France?", "And of Italy?"]
    chat = [{"role": "system", "content": "Answer briefly."}]
    for line in lines:
        chat.append({"role": "user", "content": line})
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        added = network.generate(**prompt, max_new_tokens=16, do_sample=False)[0, prompt["input_ids"].shape[1] :]
        chat.append({"role": "assistant", "content": tokenizer.decode(added, skip_special_tokens=True)})
    flags = ["--chat", "--keep-history", "--cpu", "--max-len-b=16", "--system", chat[0]["content"]]
    ours = comparison.weft("generate", "--path", model, *flags, text="\n".join(lines))
    comparison.check(ours == "".join(reply["content"] + "\n" for reply in chat[2::2]), f"two replies: {ours!r}")


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a folder, or a name on the hub")
    arguments = parser.parse_args()
    model = Path(arguments.model)
    if not model.is_dir():
        model = Path(snapshot_download(arguments.model, allow_patterns=["*.json", "*.jinja", "*.safetensors"]))
    os.environ.setdefault("WEFT_PYTHON", sys.executable)
    with tempfile.TemporaryDirectory() as folder:
        comparison = Comparison(arguments.weft, Path(folder))
        compare_samples(comparison, model.resolve())
        compare_replies(comparison, model.resolve())
    sys.exit(comparison.failures > 0)


if __name__ == "__main__":
    main()
