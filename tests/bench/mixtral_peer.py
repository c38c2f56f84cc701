"""Trains a Mixtral in transformers on a Weft token file, from random weights. Prints the seconds of each update."""

import argparse
import json
import time

import h5py
import torch
import transformers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokens")
    parser.add_argument("--config", type=json.loads, required=True, help="the arguments of MixtralConfig")
    for name in ("length", "batch-size", "updates"):
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--implementation", required=True, help="of the experts")
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--compile", action="store_true")
    options = parser.parse_args()

    with h5py.File(options.tokens) as file:
        shape = torch.Size((options.updates, options.batch_size, options.length))
        batches = torch.from_numpy(file["tokens"][: shape.numel()].astype("int64")).view(shape)
        config = transformers.MixtralConfig(vocab_size=int(file.attrs["vocab_size"]), **options.config)
    torch.manual_seed(1)
    model = transformers.AutoModelForCausalLM.from_config(
        config,
        dtype=torch.bfloat16 if options.bf16 else torch.float32,
        attn_implementation="sdpa",
        experts_implementation=options.implementation,
    ).train()
    # Under autocast the grouped matmuls would stay in fp32. So Adam has fp32 copies of bf16 weights, as in Weft.
    weights = list(model.parameters())
    masters = [weight.detach().float() for weight in weights] if options.bf16 else weights
    adam = torch.optim.AdamW(masters, lr=1e-4, fused=True)
    forward = torch.compile(model) if options.compile else model

    seconds = []
    for batch in batches:
        began = time.perf_counter()
        forward(batch, labels=batch, output_router_logits=True, use_cache=False).loss.backward()
        for master, weight in zip(masters, weights, strict=True):
            master.grad = weight.grad.float()
        torch.nn.utils.clip_grad_norm_(masters, max_norm=1)
        adam.step()
        if options.bf16:
            for master, weight in zip(masters, weights, strict=True):
                weight.detach().copy_(master)
        adam.zero_grad()
        model.zero_grad()
        seconds.append(time.perf_counter() - began)
    print("seconds:", json.dumps(seconds))


if __name__ == "__main__":
    main()
