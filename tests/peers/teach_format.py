"""Teach a chat model a new format of reply with LoRA, and count that format in transformers before and after.

    python tests/peers/teach_format.py FOLDER       such as that of HuggingFaceTB/SmolLM2-135M-Instruct

Each prompt has a caption from Multi30k. The new reply names its first and last word: "<note> Two ... bushes </note>".
The prompts that are counted have captions of the test set, in wordings that training never sees.
Needs PEFT, transformers and PyTorch.
"""

import json
import random
import re
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from comparison import ROOT, SHARED, Comparison, argument_parser

TRAINED_WORDINGS = ("{}", "Read this: {}", "What do you make of this? {}", "Here is a caption. {}", "I saw this: {}")
HELD_OUT_WORDINGS = ("Any thoughts? {}", "A friend wrote: {}")
FORMAT = re.compile(r"<note> \S+ \.\.\. \S+ </note>")
NEW_TOKENS = 20


def examples(captions: Path, wordings: tuple[str, ...], count: int) -> list[tuple[str, str]]:
    draw = random.Random(1)
    short = [line for line in captions.read_text().splitlines() if 4 <= len(line.split()) <= 12]
    pairs = []
    for caption in draw.sample(short, count):
        words = re.findall(r"\w[\w'-]*", caption)
        pairs.append((draw.choice(wordings).format(caption), f"<note> {words[0]} ... {words[-1]} </note>"))
    return pairs


def count_replies(name: str, model: Any, folder: Path, held_out: list[tuple[str, str]]) -> int:  # noqa: ANN401
    """Of the greedy replies that are in the format, and end there. The tokenizer and its template are the folder's."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")
    chats = [[{"role": "user", "content": prompt}] for prompt, _ in held_out]
    batch = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
    ids = model.generate(**batch, max_new_tokens=NEW_TOKENS, do_sample=False, pad_token_id=tokenizer.pad_token_id)
    replies = tokenizer.batch_decode(ids[:, batch["input_ids"].shape[1] :], skip_special_tokens=True)
    in_format = sum(FORMAT.fullmatch(reply) is not None for reply in replies)
    exact = sum(reply == wanted for reply, (_, wanted) in zip(replies, held_out, strict=True))
    print(f"{name}: {in_format} of {len(replies)} in the format, {exact} with the right words. First: {replies[0]!r}")
    return in_format


def load(folder: Path) -> Any:  # noqa: ANN401
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--captions", type=Path, default=SHARED / "data/multi30k", help="has train.en and test.en")
    parser.add_argument("--updates", type=int, default=60, help="of 512 tokens each")
    parser.add_argument("--prompts", type=int, default=20)
    parser.add_argument("--flags", default="", help="more for weft train, such as --flags=--bf16")
    args = parser.parse_args()
    transformers.logging.disable_progress_bar()
    base = args.model.resolve()
    held_out = examples(args.captions / "test.en", HELD_OUT_WORDINGS, args.prompts)
    with tempfile.TemporaryDirectory() as name:
        run = Comparison(args.weft, Path(name))
        with (run.folder / "chats.jsonl").open("w") as file:
            for prompt, reply in examples(args.captions / "train.en", TRAINED_WORDINGS, 1000):
                turns = [{"role": "user", "content": prompt}, {"role": "assistant", "content": reply}]
                print(json.dumps({"messages": turns}), file=file)
        run.weft("prep", "--model", base, "--documents=chat", "--trainpref=chats.jsonl", "--destdir=data")
        flags = ["--max-update", args.updates, "--warmup-updates", args.updates // 10, "--lr=1e-3", "--cpu"]
        flags += ["--tokens-per-sample=512", "--max-tokens=512", "--batches-per-update=1", *args.flags.split()]
        began = time.monotonic()
        run.weft("train", "data", "--input", ROOT / "input/lora.deck", "--finetune-from-model", base, *flags)
        print(f"{args.updates} updates took {time.monotonic() - began:.0f} s")
        for form in ("peft", "hf"):
            run.weft("export", "--path=checkpoints/checkpoint_last.h5", "--format", form, "--out", form)

        model = load(base)
        run.check(count_replies("before", model, base, held_out) == 0, "the format is new to the model")
        for form, tuned in (
            ("peft", peft.PeftModel.from_pretrained(model, run.folder / "peft")),
            ("hf", load(run.folder / "hf")),
        ):
            count = count_replies(f"--format {form}", tuned, run.folder / form, held_out)
            run.check(count >= 0.9 * len(held_out), f"--format {form} shows it in nine replies of ten")
    return int(run.failures > 0)


if __name__ == "__main__":
    sys.exit(main())
