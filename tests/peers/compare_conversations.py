"""Compare the loss of packed conversations in Weft with that of each alone in transformers.

    python tests/peers/compare_conversations.py [MODEL [FILE.h5]] [--conversations N] [--max-tokens N]

MODEL is a Hugging Face folder, and by default a tiny random Llama. FILE.h5 is a token file with /scored, and by default
has random conversations. Weft scores them with `weft eval` on three layouts, and in one update of `weft train`, whose
gradient's norm is compared too. Needs transformers, PyTorch and h5py.
"""

import itertools
import json
import math
import sys
import tempfile
from pathlib import Path

import h5py
import numpy
import torch
import transformers
from comparison import Comparison, argument_parser

TOLERANCE = 1e-3
LAYOUTS = {"1": (1, "1"), "2x2": (4, "2"), "1+2": (3, "1,2")}  # the ranks and --shard-size
NO_DROPOUT = ["--dropout=0", "--attention-dropout=0", "--activation-dropout=0"]


def write_tiny_model(folder: Path) -> None:
    torch.manual_seed(1)
    sizes = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    config = transformers.AutoConfig.for_model("llama", num_attention_heads=4, initializer_range=0.3, **sizes)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)


def write_random(path: Path, count: int, vocab_size: int) -> None:
    """Each has one to three replies, and a last token that does not count."""
    random = numpy.random.default_rng(1)
    turns = [random.integers(1, 40, 2 * random.integers(1, 4)) for _ in range(count)]
    masks = [numpy.append(numpy.repeat(numpy.arange(len(each)) % 2 == 1, each), False) for each in turns]
    with h5py.File(path, "w") as file:
        file["scored"] = numpy.concatenate(masks)
        file["tokens"] = random.integers(0, vocab_size, len(file["scored"]))
        file["offsets"] = numpy.cumsum([0, *map(len, masks)])
        file.attrs["vocab_size"] = vocab_size


def write_first(path: Path, source: Path, count: int) -> None:
    with h5py.File(source) as whole, h5py.File(path, "w") as file:
        file["offsets"] = whole["offsets"][: count + 1]
        for name in ("tokens", "scored"):
            file[name] = whole[name][: file["offsets"][-1]]
        file.attrs.update({key: value for key, value in whole.attrs.items() if key != "digest"})
        if "tokenizer" in whole:
            whole.copy("tokenizer", file)


def peer_results(folder: Path, path: Path) -> tuple[int, float, float]:
    """The tokens that count, their mean loss in nats, and the norm of its gradient."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    with h5py.File(path) as file:
        ids, scored = (torch.tensor(file[name][:].astype(numpy.int64)) for name in ("tokens", "scored"))
        offsets = file["offsets"][:].tolist()
    labels = ids.masked_fill(scored == 0, -100)
    tokens, nats = 0, 0.0
    for begin, end in itertools.pairwise(offsets):
        if count := int(scored[begin + 1 : end].sum()):
            loss = count * model(ids[None, begin:end], labels=labels[None, begin:end]).loss
            loss.backward()
            tokens, nats = tokens + count, nats + loss.item()
    norm = math.hypot(*(float(parameter.grad.double().norm()) for parameter in model.parameters()))
    return tokens, nats / tokens, norm / tokens


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("model", nargs="?", type=Path)
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument("--conversations", type=int, default=24, help="how many of the file's are taken")
    parser.add_argument("--max-tokens", type=int, default=1024)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        run = Comparison(options.weft, Path(name))
        model = options.model.resolve() if options.model else run.folder / "model"
        if not options.model:
            write_tiny_model(model)
        data = run.folder / "train.h5"
        if options.file:
            write_first(data, options.file, options.conversations)
        else:
            write_random(data, options.conversations, transformers.AutoConfig.from_pretrained(model).vocab_size)
        tokens, nats, norm = peer_results(model, data)

        def weft_on(layout: str, kind: str, *words: object) -> dict[str, float]:
            ranks, shard_size = LAYOUTS[layout]
            common = ["--cpu", "--shard-size", shard_size, "--max-tokens", options.max_tokens, "--metrics-file=m.jsonl"]
            run.run("mpirun", "-np", ranks, run.program, *words, *common)
            lines = [json.loads(line) for line in (run.folder / "m.jsonl").read_text().splitlines()]
            return dict([line for line in lines if line["kind"] == kind][-1])

        def check(ours: float, theirs: float, what: str, tolerance: float = TOLERANCE) -> None:
            gap = abs(ours - theirs) / theirs
            run.check(gap <= tolerance, f"{what}: {ours:.7g} in Weft, {theirs:.7g} in transformers, {gap:.1e} apart")

        for layout in LAYOUTS:
            valid = weft_on(layout, "valid", "eval", ".", "--gen-subset=train", "--path", model)
            check(valid["tokens"], tokens, f"eval on {layout}, tokens", 0)
            check(valid["nll_loss"] * math.log(2), nats, f"eval on {layout}, nats")
        whole_epoch = ["--lr=1e-5", "--max-update=1", f"--batches-per-update={options.conversations}", *NO_DROPOUT]
        update = weft_on("1+2", "update", "train", ".", "--finetune-from-model", model, "--no-save", *whole_epoch)
        check(update["wpb"], tokens, "train on 1+2, tokens", 0)
        check(update["nll_loss"] * math.log(2), nats, "train on 1+2, nats")
        check(update["gnorm"], norm, "train on 1+2, gradient norm")
        return 1 if run.failures else 0


if __name__ == "__main__":
    sys.exit(main())
