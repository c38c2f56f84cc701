"""Trains GPT-2 in PyTorch, or a Llama in transformers, on a Weft token file.

Several ranks shard it with FSDP2, or copy it with --ddp. Prints the seconds of each update.
"""

import argparse
import importlib
import json
import os
import time

import h5py
import torch
from torch import distributed, nn
from torch.distributed import fsdp
from torch.nn import functional


class Layer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
        )

    def forward(self, stream: torch.Tensor) -> torch.Tensor:
        queries, keys, values = self.project(stream).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(queries, keys, values, is_causal=True)
        stream = stream + self.merge(attended.transpose(1, 2).flatten(2))
        return stream + self.feed_forward(stream)


class LanguageModel(nn.Module):
    def __init__(self, options: argparse.Namespace, vocabulary: int) -> None:
        super().__init__()
        # PyTorch's matmuls are faster on a padded table.
        self.table = nn.Parameter(torch.empty(-(-vocabulary // 64) * 64, options.width).normal_(std=0.02))
        self.places = nn.Parameter(torch.empty(options.length, options.width).normal_(std=0.01))
        self.layers = nn.ModuleList(Layer(options.width, options.heads) for _ in range(options.layers))
        self.final_norm = nn.LayerNorm(options.width)

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        stream = functional.embedding(windows[:, :-1], self.table) + self.places
        for layer in self.layers:
            stream = layer(stream)
        logits = functional.linear(self.final_norm(stream).flatten(0, 1), self.table)
        return functional.cross_entropy(logits.float(), windows[:, 1:].flatten())


class Llama(nn.Module):
    def __init__(self, options: argparse.Namespace, vocabulary: int) -> None:
        super().__init__()
        transformers = importlib.import_module("transformers")  # only here, since it adds to the memory
        sizes = {"num_hidden_layers": options.layers, "hidden_size": options.width, "vocab_size": vocabulary}
        config = transformers.LlamaConfig(**sizes, num_attention_heads=options.heads, **options.llama)
        self.llama = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="sdpa").train()

    @property
    def layers(self) -> nn.ModuleList:
        return self.llama.model.layers

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        logits = self.llama(windows[:, :-1], use_cache=False).logits
        return functional.cross_entropy(logits.flatten(0, 1).float(), windows[:, 1:].flatten())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokens")
    for name in ("layers", "width", "heads", "length", "batch-size", "updates"):
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--llama", type=json.loads, help="the other arguments of LlamaConfig")
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--ddp", action="store_true")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--metrics-file", help="gets a line after each update, as Weft's does")
    options = parser.parse_args()
    rank, ranks = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))

    with h5py.File(options.tokens) as file:
        shape = (options.updates, ranks, options.batch_size, options.length + 1)
        windows = torch.from_numpy(file["tokens"][: torch.Size(shape).numel()].astype("int64")).view(shape)
        model = (Llama if options.llama else LanguageModel)(options, int(file.attrs["vocab_size"]))
    if ranks > 1:
        distributed.init_process_group("gloo")
    sharded = ranks > 1 and not options.ddp
    if options.ddp:
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    elif sharded:
        mesh = distributed.init_device_mesh("cpu", (ranks,))
        precision = fsdp.MixedPrecisionPolicy(torch.bfloat16 if options.bf16 else None, torch.float32)
        for module in (*model.layers, model):
            fsdp.fully_shard(module, mesh=mesh, mp_policy=precision)
    adam = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    if options.compile:
        model = torch.compile(model)

    seconds = []
    for batch in windows[:, rank]:
        began = time.perf_counter()
        with torch.autocast("cpu", torch.bfloat16, enabled=options.bf16 and not sharded):
            loss = model(batch)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), max_norm=1)
        adam.step()
        adam.zero_grad()
        seconds.append(time.perf_counter() - began)
        if rank == 0 and options.metrics_file:
            with open(options.metrics_file, "a") as metrics:
                print(json.dumps({"kind": "update", "seconds": seconds[-1]}), file=metrics)

    if ranks > 1:
        distributed.destroy_process_group()
    if rank == 0:
        print("seconds:", json.dumps(seconds))


if __name__ == "__main__":
    main()
