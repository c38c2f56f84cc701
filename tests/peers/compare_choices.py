"""Compare each choice's score in `weft eval --choices` with what transformers gives by lm-evaluation-harness's rule.

python tests/peers/compare_choices.py [--model NAME_OR_FOLDER] [--items FILE]
python tests/peers/compare_choices.py --record    # writes tests/interop/choices/expected.json, for the test suite
"""

import json
import math
import tempfile
from pathlib import Path
from typing import Any

import huggingface_hub
import tokenizers
import torch
import transformers
from comparison import ROOT, Comparison, argument_parser

CASES = ROOT / "tests/interop/choices"
TINY = ROOT / "tests/interop/hf"
WORDS = "bring a coat"


class Peer:
    def __init__(self, folder: Path) -> None:
        self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
        self.model: Any = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)

    def log_probabilities(self, ids: list[int]) -> list[float]:
        """Of each token but the first."""
        rows = self.model(torch.tensor([ids[:-1]])).logits[0].detach().double().log_softmax(-1)
        return [row[token].item() for row, token in zip(rows, ids[1:], strict=True)]

    def score(self, context: str, continuation: str) -> float:
        first = self.tokenizer.bos_token or self.tokenizer.eos_token
        if context.strip():
            framed = not context.startswith(first)
            before = self.tokenizer.encode(context.rstrip(), add_special_tokens=framed)
            own = self.tokenizer.encode(context + continuation, add_special_tokens=framed)[len(before) :]
        else:
            before = [self.tokenizer.convert_tokens_to_ids(first)]
            own = self.tokenizer.encode(context + continuation, add_special_tokens=False)
        window = (before + own)[-1 - self.model.config.max_position_embeddings :]
        return math.fsum(self.log_probabilities(window)[-len(own) :])

    def answers(self, file: Path) -> dict[str, Any]:
        items = [json.loads(line) for line in file.read_text().splitlines()]
        scores, right, right_norm = [], 0, 0
        for item in items:
            context, choices = item["context"], item["choices"]
            spaces = ["" if context[-1:].isspace() or choice[0].isspace() else " " for choice in choices]
            texts = [item.get("target_delimiter", space) + each for space, each in zip(spaces, choices, strict=True)]
            own = torch.tensor([self.score(context, text) for text in texts], dtype=torch.float64)
            right += int(own.argmax()) == item["answer"]
            right_norm += int((own / torch.tensor([len(choice) for choice in choices])).argmax()) == item["answer"]
            scores.append([round(score, 6) for score in own.tolist()])
        return {"scores": scores, "accuracy": right / len(items), "accuracy_norm": right_norm / len(items)}


def record() -> None:
    items = CASES / "items.jsonl"
    expected: dict[str, Any] = {"transformers": transformers.__version__, "gpt2": Peer(TINY / "gpt2").answers(items)}
    llama = Peer(TINY / "llama")
    end = llama.tokenizer.eos_token_id
    words = llama.log_probabilities([end, *llama.tokenizer.encode(WORDS), end])
    expected["words"] = {"text": WORDS, "log_probabilities": [round(value, 6) for value in words]}
    llama.tokenizer.add_special_tokens({"bos_token": "<|bos|>"})
    expected["named_start"] = llama.answers(items)
    llama.tokenizer.backend_tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="<|bos|> $A", special_tokens=[("<|bos|>", llama.tokenizer.bos_token_id)]
    )
    expected["added_start"] = llama.answers(items)
    (CASES / "expected.json").write_text(json.dumps(expected) + "\n")


def compare(comparison: Comparison, folder: Path, items: Path) -> None:
    flags = ["--choices", "--output-choice-scores", "--cpu", "--metrics-file", "eval.jsonl"]
    lines = comparison.weft("eval", items, "--path", folder, *flags).splitlines()
    theirs = Peer(folder).answers(items)
    for line, scores in zip(map(json.loads, lines), theirs["scores"], strict=True):
        gap = max(abs(ours / score - 1) for ours, score in zip(line["scores"], scores, strict=True))
        comparison.check(gap < 1e-3, f"line {line['line']}: {len(scores)} scores, at most {gap:.1e} apart")
    ours = json.loads((comparison.folder / "eval.jsonl").read_text())
    for key in ("accuracy", "accuracy_norm"):
        comparison.check(ours[key] == theirs[key], f"{key}: {ours[key]} in Weft, {theirs[key]} in the peer")


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--items", type=Path, default=CASES / "items.jsonl")
    parser.add_argument("--record", action="store_true")
    arguments = parser.parse_args()
    if arguments.record:
        record()
        return
    folder = Path(arguments.model)
    if not folder.is_dir():
        folder = Path(huggingface_hub.snapshot_download(arguments.model, allow_patterns=["*.json", "*.safetensors"]))
    with tempfile.TemporaryDirectory() as scratch:
        comparison = Comparison(arguments.weft, Path(scratch))
        compare(comparison, folder.resolve(), arguments.items.resolve())
    raise SystemExit(comparison.failures > 0)


if __name__ == "__main__":
    main()
