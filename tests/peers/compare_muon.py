"""Compare Weft's Muon with torch.optim.Muon on random models.

    python tests/peers/compare_muon.py [--record] [CASE...]

Both programs take five updates on one batch: Muon on the blocks' matrices, with q, k, v, gate and up apart, and AdamW
on the rest. Weft does so on one rank, 2x2 and 3+2, with --reproducible. The losses must agree within 0.5% of their
fall. With --record, PyTorch's losses are written to tests/optim/muon.json, and Weft is not run.
Needs transformers and PyTorch 2.9 or later.
"""

import json
import math
import sys
from pathlib import Path
from typing import Any

import compare_decoders as decoders
import torch
import transformers
from comparison import ROOT, Comparison

INTEROP = ROOT / "tests/interop"
UPDATES, RATE, DECAY, EPSILON, CLIP = 5, 0.01, 0.5, 1e-4, 0.5
WIDE_RATE = 0.001  # at RATE it learns its batch by heart, after which PyTorch's own losses hang on rounding
EMBEDDINGS, VECTORS = 0.5, 0.25  # factors on the rate
TRAINING = (
    f"--optimizer muon --lr {RATE} --adam-betas 0.9,0.98 --adam-eps {EPSILON} --weight-decay {DECAY} "
    f"--lr-scale embeddings={EMBEDDINGS},vectors={VECTORS} --clip-norm {CLIP} --tokens-per-sample {decoders.LENGTH} "
    f"--batch-size 1 --batches-per-update {decoders.SAMPLES} --max-update {UPDATES + 1} --no-save --threads 1"
)
RECORDED = {
    "llama": "decoders/llama-attention_bias",
    "gpt2": "adapters/gpt2-base",
    "phi3": "decoders/phi3-short",
    "qwen3": "decoders/qwen3",
}


def make_wide(folder: Path) -> Path:
    """A Llama whose matrices span several ranks' slices, and several tiles of a matmul."""
    torch.manual_seed(1)
    config = json.loads((INTEROP / RECORDED["llama"] / "config.json").read_text())
    config |= {"hidden_size": 256, "head_dim": 64, "intermediate_size": 688, "initializer_range": 0.3}
    transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(**config)).save_pretrained(folder)
    return folder


def parts_of(name: str, fused: torch.Tensor, config: Any) -> list[torch.Tensor]:  # noqa: ANN401
    if "c_attn" in name:
        return list(fused.chunk(3, dim=1))
    if "qkv_proj" in name:
        shares = [config.num_attention_heads, config.num_key_value_heads, config.num_key_value_heads]
        return list(torch.split(fused, [len(fused) * share // sum(shares) for share in shares]))
    return list(fused.chunk(2 if "gate_up_proj" in name else 1))


def train(folder: Path, rate: float = RATE) -> list[float]:
    """The loss before each update and after the last."""
    model = decoders.load(folder)
    tables = [module.weight for module in model.modules() if isinstance(module, torch.nn.Embedding)]
    vectors = [parameter for parameter in model.parameters() if parameter.dim() == 1]
    matrices = {name: each for name, each in model.base_model.named_parameters() if each.dim() == 2}
    matrices = {name: each for name, each in matrices.items() if all(each is not table for table in tables)}
    groups = [
        {"params": tables, "lr": rate * EMBEDDINGS},
        {"params": vectors, "lr": rate * VECTORS, "weight_decay": 0},
        {"params": [] if model.config.tie_word_embeddings else [model.lm_head.weight]},
    ]
    parts = {name: parts_of(name, matrix.detach(), model.config) for name, matrix in matrices.items()}
    optimizers = [
        torch.optim.AdamW(groups, lr=rate, betas=(0.9, 0.98), eps=EPSILON, weight_decay=DECAY),
        torch.optim.Muon(
            [part for each in parts.values() for part in each], rate, DECAY, adjust_lr_fn="match_rms_adamw"
        ),
    ]
    losses = []
    for _ in range(UPDATES + 1):
        model.zero_grad()
        loss = decoders.loss_of(model)
        losses.append(round(loss.item(), 7))
        loss.backward()  # type: ignore[no-untyped-call, unused-ignore]
        torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP)
        for name, matrix in matrices.items():
            for part, gradient in zip(parts[name], parts_of(name, matrix.grad, model.config), strict=True):
                part.grad = gradient
        for optimizer in optimizers:
            optimizer.step()
    return losses


def compare(run: Comparison, name: str) -> None:
    base = INTEROP / RECORDED[name] if name in RECORDED else make_wide(run.folder / "model")
    rate = RATE if name in RECORDED else WIDE_RATE
    expected = train(base, rate)
    decoders.prepare(run)
    hashes = set()
    for layout, ranks, shard_size in [("1", 1, "1"), ("2x2", 4, "2"), ("3+2", 5, "3,2")]:
        flags = [*TRAINING.split(), f"--lr={rate}", "--reproducible", "--cpu"]
        flags += ["--metrics-file", layout, "--shard-size", shard_size]
        run.run("mpirun", "-np", ranks, run.program, "train", "data", "--finetune-from-model", base, *flags)
        lines = [json.loads(line) for line in (run.folder / layout).read_text().splitlines()]
        losses = [line["loss"] * math.log(2) for line in lines if line["kind"] == "update"]
        gap = max(abs(a - b) for a, b in zip(losses, expected, strict=True)) / (expected[0] - expected[-1])
        fall = f"from {losses[0]:.4f} to {losses[-1]:.4f} nats"
        run.check(gap < 0.005, f"{name} on {layout}: {fall}, at most {gap:.3%} of that from PyTorch")
        hashes.add(lines[-1]["weights_hash"])
    run.check(len(hashes) == 1, f"{name}: one hash on all three")


def record() -> None:
    recorded: dict[str, object] = {"torch": torch.__version__, "train": TRAINING}
    recorded |= {name: {"base": base, "nats": train(INTEROP / base)} for name, base in RECORDED.items()}
    lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in recorded.items())
    (ROOT / "tests/optim/muon.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    sys.exit(decoders.main(__doc__, [*RECORDED, "wide"], record, compare))
