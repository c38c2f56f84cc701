"""Counts the launches and the bytes of device memory in one update in bf16, beside the fewest possible.

It runs `weft train` from the `emulated` preset, with the emulator tracing every call and computing nothing, and takes
the last whole update from the trace.

Bytes are read plus written, and come from each call's arguments. A tensor counts once for each launch that reads it
and once for each that writes it, so caches, token ids and the libraries' workspaces are left out. A library's call
counts as one launch. For Llama 3 it runs two blocks and three, and counts the third for each further one.

The fewest is one launch for each matmul, attention pass, norm pass, lookup, table's gradient, the loss, the gradient
norm and Adam, and a copy each way. Bias, GELU, dropout and residual cost no launch. SwiGLU and the rotation cost one
each way, since cuBLASLt can fuse neither. Each unit is gathered once and reduced once.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass, fields, replace
from fnmatch import fnmatch
from pathlib import Path

SPECIAL_SYMBOLS = 4  # in a dictionary of words
MULTIPROCESSORS = {90: 132, 80: 108}  # an H100 and an A100
GPU_MEMORY = 80 << 30
HALF, FLOAT = 2, 4

# Patterns of the names in the trace. A name that fits none is listed as "other", and counts all the same.
KINDS = {
    "matmuls": ["cublasLt*", "finish_matmul", "multiply_tiles"],
    "sums down columns": ["sum_part", "add_parts"],
    "attention": ["cudnn*", "attend", "query_gradient", "key_value_gradient"],
    "norms": ["normalise*", "sum_wide_rows"],
    "SwiGLU and rotation": ["apply_gate*", "turn_pairs"],
    "embeddings": ["look_up", "scatter_rows"],
    "loss": ["row_loss"],
    "optimizer": ["sum_squares", "adam*"],
    "collectives": ["nccl*"],
    "copies and fills": ["cudaMem*", "copy*", "convert"],
    "other": ["*"],
}


@dataclass(frozen=True)
class Shape:
    """A model, and each GPU's micro-batch."""

    llama: bool
    layers: int
    width: int
    ffn_width: int
    heads: int
    kv_heads: int
    vocabulary: int
    length: int
    batch_size: int
    ranks: int

    @property
    def key_width(self) -> int:
        return self.width // self.heads * self.kv_heads


MODELS = {
    "gpt2": Shape(False, 12, 768, 3072, 12, 12, 50257, length=1024, batch_size=16, ranks=1),
    "llama3-8b": Shape(True, 32, 4096, 14336, 32, 8, 128256, length=8192, batch_size=1, ranks=8),
    "llama3-70b": Shape(True, 80, 8192, 28672, 64, 8, 128256, length=8192, batch_size=1, ranks=64),
}


@dataclass(frozen=True)
class Cost:
    launches: int = 0
    bytes: int = 0  # read and written

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.launches + other.launches, self.bytes + other.bytes)

    def __mul__(self, times: int) -> "Cost":
        return Cost(self.launches * times, self.bytes * times)


def total(costs: dict[str, Cost]) -> Cost:
    return sum(costs.values(), Cost())


def fewest(shape: Shape, fuses_all: bool = False) -> dict[str, Cost]:
    """One launch for each op, which touches each of its tensors once. Bias, GELU, dropout and residual are fused.

    cuBLASLt can fuse neither SwiGLU nor the rotation, so they are ops unless `fuses_all`.
    """
    layers, width, ffn, keys, words = shape.layers, shape.width, shape.ffn_width, shape.key_width, shape.vocabulary
    tokens = shape.batch_size * shape.length
    column = tokens * HALF
    stream = width * column  # one activation of the model's width
    biased = not shape.llama

    def linear(inputs: int, outputs: int, has_bias: bool) -> Cost:
        matrix, bias = inputs * outputs, has_bias * outputs
        return Cost(3, 3 * (inputs + outputs) * column + (2 * matrix + bias) * HALF + (matrix + bias) * FLOAT)

    matrices = [(width, width + 2 * keys), (width, width), (width, 2 * ffn if shape.llama else ffn), (ffn, width)]
    block = sum((linear(inputs, outputs, biased) for inputs, outputs in matrices), Cost(0, 2 * stream))  # two residuals
    norm = Cost(2, 5 * stream + 2 * 2 * tokens * FLOAT + (2 + biased) * width * HALF + (1 + biased) * width * FLOAT)
    norms = 2 * layers + 1
    parameters = layers * sum((inputs + biased) * outputs for inputs, outputs in matrices)
    parameters += norms * (1 + biased) * width
    token_rows = min(tokens, words) * width
    if shape.llama:
        gate = Cost(0, 4 * ffn * column) if fuses_all else Cost(2, 8 * ffn * column)
        rotation = Cost(0, shape.length * width // shape.heads * FLOAT)  # its table
        rotation += Cost() if fuses_all else Cost(1, 2 * (width + keys) * column)
        elementwise = gate + rotation * 2
        embeddings = Cost(2, 2 * stream + token_rows * HALF + words * width * FLOAT)  # the gradient is written whole
        parameters += 2 * words * width
    else:
        elementwise = Cost()
        block += Cost(0, 2 * ffn * column)  # GELU's input, written and read
        position_rows = shape.length * width
        lookups = (token_rows + position_rows) * HALF + (2 * token_rows + position_rows) * FLOAT  # the head is tied
        embeddings = Cost(3, 3 * stream + lookups)
        parameters += (words + shape.length) * width
    share = parameters // shape.ranks
    units = layers + 1 + shape.llama
    return {
        "matmuls": block * layers + linear(width, words, False),
        "attention": Cost(2, 6 * (width + keys) * column + 2 * tokens * shape.heads * FLOAT) * layers,
        "norms": norm * norms + Cost(0, 2 * layers * stream),  # all but the last add a residual's gradient
        "SwiGLU and rotation": elementwise * layers,
        "embeddings": embeddings,
        "loss": Cost(1, 2 * words * column),
        "optimizer": Cost(2, share * (8 * FLOAT + HALF)),
        "collectives": Cost(2 * units, (parameters + share) * (HALF + FLOAT)) if shape.ranks > 1 else Cost(),
        "copies and fills": Cost(2, 2 * tokens * FLOAT),  # the batch up, the totals down
    }


def run(command: list[str], environment: dict[str, str]) -> None:
    result = subprocess.run(command, env=os.environ | environment, check=False, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{result.stdout}{result.stderr}")


def prepare_data(weft: str, shape: Shape, folder: Path) -> None:
    words = shape.vocabulary - SPECIAL_SYMBOLS
    count = max(words, 3 * shape.ranks * shape.batch_size * shape.length)
    text = folder / "train.txt"
    text.write_text("".join(f"w{i % words}" + (" " if (i + 1) % 1000 else "\n") for i in range(count)) + "\n")
    run([weft, "prep", f"--trainpref={text}", f"--destdir={folder / 'data'}", "--padding-factor=1"], {})


def write_zero_llama(shape: Shape, folder: Path) -> Path:
    """A model in a sparse file, which is read far sooner than billions of random weights are drawn."""
    width, ffn, keys = shape.width, shape.ffn_width, shape.key_width
    config = {
        "model_type": "llama",
        "num_hidden_layers": shape.layers,
        "hidden_size": width,
        "intermediate_size": ffn,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "vocab_size": shape.vocabulary,
        "max_position_embeddings": shape.length,
    }
    block = {
        "input_layernorm": [width],
        "post_attention_layernorm": [width],
        **{f"self_attn.{name}_proj": [keys if name in "kv" else width, width] for name in "qkvo"},
        **{f"mlp.{name}_proj": [ffn, width] for name in ("gate", "up")},
        "mlp.down_proj": [width, ffn],
    }
    table = [shape.vocabulary, width]
    tensors = {"model.embed_tokens": table, "model.norm": [width], "lm_head": table}
    tensors |= {f"model.layers.{i}.{name}": sizes for i in range(shape.layers) for name, sizes in block.items()}
    header, end = {}, 0
    for name, sizes in tensors.items():
        start, end = end, end + math.prod(sizes) * FLOAT
        header[f"{name}.weight"] = {"dtype": "F32", "shape": sizes, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(file.tell() + end)
    return folder


def last_update(trace: Path) -> dict[str, Cost]:
    """The calls of the first GPU between its last two steps of Adam, by name."""
    calls = [line.split()[1:] for line in trace.read_text().splitlines() if line.startswith("0 ")]
    ends: list[int] = []
    for index, (name, *_) in enumerate(calls):
        if name.startswith("adam"):
            if ends and not any(call[0] == "row_loss" for call in calls[ends[-1] : index]):
                ends.pop()  # one step may take several launches
            ends.append(index + 1)
    costs: dict[str, Cost] = defaultdict(Cost)
    for name, read, written in calls[ends[-2] : ends[-1]]:
        costs[name] += Cost(1, int(read) + int(written))
    return costs


def count(options: argparse.Namespace, shape: Shape, data: Path, capability: int, dropout: float) -> dict[str, Cost]:
    folder = Path(tempfile.mkdtemp(dir=data.parent))
    flags: dict[str, object] = {
        "tokens-per-sample": shape.length,
        "batch-size": shape.batch_size,
        "dropout": dropout,
        "attention-dropout": dropout,
        "max-update": 2,
        "lr": 1e-4,
        "clip-norm": 1,
        "device": "cuda",
        "shard-size": shape.ranks,
        "save-dir": folder / "run",
    }
    if shape.llama:
        flags["finetune-from-model"] = write_zero_llama(shape, folder / "model")
    else:
        flags |= {
            "arch": "gpt2",
            "decoder-layers": shape.layers,
            "decoder-embed-dim": shape.width,
            "decoder-ffn-embed-dim": shape.ffn_width,
            "decoder-attention-heads": shape.heads,
        }
    command = ["mpirun", "-np", str(shape.ranks)] if shape.ranks > 1 else []
    command += [options.weft, "train", str(data), "--bf16", "--no-save", "--disable-validation", *options.flags]
    emulator = {
        "DRY": 1,
        "TRACE_FILE": folder / "trace",
        "CAPABILITY": capability,
        "MULTIPROCESSORS": MULTIPROCESSORS[capability],
        "MEMORY": GPU_MEMORY,
        "GPUS": shape.ranks,
    }
    run(
        command + [f"--{name}={value}" for name, value in flags.items()],
        {f"WEFT_EMULATOR_{name}": str(value) for name, value in emulator.items()},
    )
    if not (folder / "trace").exists():
        sys.exit(f"{options.weft} left no trace. Give --weft a program from the preset `emulated`.")
    return last_update(folder / "trace")


def count_by_depth(options: argparse.Namespace, shape: Shape, data: Path) -> dict[str, Cost]:
    """Runs two blocks and three. Each further one makes the third's calls, since two need no second gather."""
    two, three = (count(options, replace(shape, layers=layers), data, 90, 0) for layers in (2, 3))
    return {name: three[name] * (shape.layers - 2) + two[name] * (3 - shape.layers) for name in [*two, *three]}


def print_table(shape: Shape, runs: dict[str, dict[str, Cost]]) -> None:
    def row(label: str, costs: list[Cost | None]) -> None:
        cells = (f"{cost.launches:>10}{cost.bytes / 1e9:>8.2f}" if cost is not None else " " * 18 for cost in costs)
        print(f"{label:<22}{''.join(cells)}".rstrip())

    def ratios(label: str, least: Cost) -> None:
        cells = (f"{cost.launches / least.launches:>10.2f}{cost.bytes / least.bytes:>8.3f}" for cost in totals)
        print(f"{label:<40}{''.join(cells)}")

    floor = fewest(shape)
    totals = [total(costs) for costs in runs.values()]
    unlisted = {name for costs in runs.values() for name in costs}
    print(f"{'':<22}" + "".join(f"{title:>18}" for title in ["fewest", *runs]))
    print(f"{'':<22}" + f"{'launches':>10}{'GB':>8}" * (1 + len(runs)))
    for kind, patterns in KINDS.items():
        names = sorted(name for name in unlisted if any(fnmatch(name, pattern) for pattern in patterns))
        unlisted -= set(names)
        if names:
            sums = (sum((costs.get(name, Cost()) for name in names), Cost()) for costs in runs.values())
            row(kind, [floor.get(kind, Cost()), *sums])
        for name in names:
            row(f"  {name}", [None, *(costs.get(name) for costs in runs.values())])
    row("total", [total(floor), *totals])
    ratios("over the fewest", total(floor))
    if shape.llama:
        ratios("were SwiGLU and rotation fused too", total(fewest(shape, fuses_all=True)))


def parse_options() -> tuple[argparse.Namespace, Shape]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weft", default="build-emulated/bin/weft", help="the program (default: %(default)s)")
    parser.add_argument("--model", choices=MODELS, default="gpt2", help="the shape (default: %(default)s)")
    sizes = [field.name for field in fields(Shape) if field.type is int]
    for size in sizes:
        parser.add_argument(f"--{size.replace('_', '-')}", type=int, help="in place of the shape's")
    parser.add_argument("--most-launches", type=float, help="fail if sm_90 takes more, in times the fewest")
    parser.add_argument("--most-bytes", type=float, help="the same for bytes")
    parser.add_argument("flags", nargs="*", help="for weft train, after --")
    options = parser.parse_args()
    shape = replace(MODELS[options.model], **{size: vars(options)[size] for size in sizes if vars(options)[size]})
    if not shape.llama:
        if options.kv_heads:
            parser.error("GPT-2 has no --kv-heads")
        shape = replace(shape, kv_heads=shape.heads, ffn_width=options.ffn_width or 4 * shape.width)
    return options, shape


def main() -> None:
    options, shape = parse_options()
    with tempfile.TemporaryDirectory() as name:
        prepare_data(options.weft, shape, Path(name))
        data = Path(name) / "data"
        if shape.llama:
            runs = {"sm_90": count_by_depth(options, shape, data)}
        else:
            runs = {
                f"sm_{capability}{', dropout' if dropout else ''}": count(options, shape, data, capability, dropout)
                for capability in MULTIPROCESSORS
                for dropout in (0, 0.1)
            }
    print_table(shape, runs)
    counted, least = total(runs["sm_90"]), total(fewest(shape))
    if options.most_launches and counted.launches > options.most_launches * least.launches:
        sys.exit(f"An update takes more than {options.most_launches} times the fewest launches.")
    if options.most_bytes and counted.bytes > options.most_bytes * least.bytes:
        sys.exit(f"An update moves more than {options.most_bytes} times the fewest bytes.")


if __name__ == "__main__":
    main()
