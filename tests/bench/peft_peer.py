"""Trains LoRA with transformers and PEFT for one epoch of a Weft token file of conversations.

Only the tokens that count get logits. Prints how many those are, and the seconds that the epoch took.
"""

import argparse
import itertools
import json
import time
from typing import Any

import h5py
import peft
import torch
import transformers
from torch.nn import functional

Conversation = tuple[torch.Tensor, torch.Tensor]  # its inputs, and their targets
UNCOUNTED = -100


def read_conversations(path: str) -> list[Conversation]:
    """What follows the last counted token is left out, as in Weft."""
    with h5py.File(path) as file:
        ids = torch.from_numpy(file["tokens"][:].astype("int64"))
        labels = ids.masked_fill(torch.from_numpy(file["scored"][:] == 0), UNCOUNTED)
        ends = file["offsets"][:].tolist()
    spans = [
        (begin, begin + int(labels[begin:end].ne(UNCOUNTED).nonzero()[-1])) for begin, end in itertools.pairwise(ends)
    ]
    return [(ids[begin:last], labels[begin + 1 : last + 1]) for begin, last in spans]


def make_batches(conversations: list[Conversation], most_tokens: int, padded: bool) -> list[list[Conversation]]:
    """Longest first, each into the first batch with room. That packs well, and groups by length."""
    batches: list[list[Conversation]] = []

    def size(batch: list[Conversation]) -> int:
        return len(batch) * len(batch[0][0]) if padded else sum(len(inputs) for inputs, _ in batch)

    for conversation in sorted(conversations, key=lambda each: -len(each[0])):
        candidates = batches[-1:] if padded else batches
        batch = next((batch for batch in candidates if size([*batch, conversation]) <= most_tokens), None)
        if batch is None:
            batches.append([conversation])
        else:
            batch.append(conversation)
    return batches


def attend_apart(
    _: object, *qkv_and_mask: torch.Tensor, lengths: list[int], scaling: float, **__: object
) -> tuple[torch.Tensor, None]:
    """What FlashAttention does for packed sequences on a GPU: no work goes into the pairs that a mask would hide."""
    parts = zip(*(tensor.split(lengths, dim=2) for tensor in qkv_and_mask[:3]), strict=True)
    outputs = [
        functional.scaled_dot_product_attention(*p, is_causal=True, scale=scaling, enable_gqa=True) for p in parts
    ]
    return torch.cat(outputs, dim=2).transpose(1, 2), None


def collate(batch: list[Conversation], batching: str) -> tuple[dict[str, Any], torch.Tensor]:
    inputs, targets = zip(*batch, strict=True)
    if batching == "padded":  # on the right, which causal attention needs no mask for
        pad = torch.nn.utils.rnn.pad_sequence
        return {"input_ids": pad(inputs, batch_first=True)}, pad(targets, batch_first=True, padding_value=UNCOUNTED)
    positions = torch.cat([torch.arange(len(ids)) for ids in inputs])
    lengths = {"lengths": [len(ids) for ids in inputs]} if batching == "varlen" else {}
    return {"input_ids": torch.cat(inputs)[None], "position_ids": positions[None], **lengths}, torch.cat(targets)[None]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("tokens")
    parser.add_argument("--batching", choices=["padded", "packed", "varlen"], required=True)
    parser.add_argument("--max-tokens", type=int, required=True)
    parser.add_argument("--lora-rank", type=int, required=True)
    parser.add_argument("--most-batches", type=int)
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--compile", action="store_true")
    options = parser.parse_args()

    transformers.AttentionInterface.register("varlen", attend_apart)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        options.model,
        dtype=torch.bfloat16 if options.bf16 else torch.float32,
        attn_implementation="varlen" if options.batching == "varlen" else "sdpa",
    )
    peft.get_peft_model(model, peft.LoraConfig(r=options.lora_rank, target_modules="all-linear")).train()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    adam = torch.optim.AdamW(trained, lr=1e-4, fused=True)
    body = torch.compile(model.base_model, dynamic=True) if options.compile else model.base_model

    def update(batch: list[Conversation]) -> tuple[int, float]:
        arguments, targets = collate(batch, options.batching)
        counted = targets != UNCOUNTED
        with torch.autocast("cpu", torch.bfloat16, enabled=options.bf16):
            logits = model.get_output_embeddings()(body(**arguments, use_cache=False).last_hidden_state[counted])
        loss = functional.cross_entropy(logits.float(), targets[counted])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, max_norm=1)
        adam.step()
        adam.zero_grad()
        return len(logits), loss.item() * len(logits)

    batches = make_batches(read_conversations(options.tokens), options.max_tokens, options.batching == "padded")
    batches = batches[: options.most_batches]
    for batch in batches if options.compile else batches[:1]:  # to grow the heap, and to compile for every shape
        update(batch)
    began = time.perf_counter()
    counts, nats = zip(*map(update, batches), strict=True)
    seconds = time.perf_counter() - began
    print("result:", json.dumps({"counted": sum(counts), "seconds": seconds, "nats": sum(nats) / sum(counts)}))


if __name__ == "__main__":
    main()
