"""Compare Weft's LoRA with PEFT's on the small random models of tests/interop.

    python tests/peers/compare_lora.py [--record] [CASE...]

PEFT makes an adapter whose B is not zero, and both programs take five AdamW updates from it on one batch. Weft does
so on one rank and on 1+2. PEFT then loads and scores the exported adapter, and transformers the merged model.
With --record, some adapters and what PEFT computes are written to tests/interop/adapters, and Weft is not run.
Needs PEFT, transformers and PyTorch.
"""

import json
import math
import shutil
import sys
import warnings
from pathlib import Path
from typing import Any

import compare_decoders as decoders
import peft
import torch
import transformers
from compare_encoder_decoders import SOURCES, TARGETS, Peer, check_near, write_pairs
from comparison import ROOT, Comparison

INTEROP = ROOT / "tests/interop"
UPDATES, RATE, DECAY, EPSILON = 5, 0.02, 0.5, 1e-4
TRAINING = (
    f"--max-update {UPDATES} --optimizer cpu_adam --lr {RATE} --adam-betas 0.9,0.98 --adam-eps {EPSILON} "
    f"--weight-decay {DECAY} --clip-norm 0 --batch-size 1 --no-epoch-checkpoints --threads 1"
)
ALL = {"target_modules": "all-linear"}

# A base model in tests/interop, and the adapter's settings.
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "llama": ("decoders/llama-attention_bias", ALL),
    "qwen3": ("decoders/qwen3", {"target_modules": ["q_proj", "v_proj", "mlp.up_proj"], "use_rslora": True}),
    "gpt2": ("adapters/gpt2-base", ALL | {"fan_in_fan_out": True}),
    "phi3": ("decoders/phi3-short", ALL),
    "gpt_neox": ("decoders/gpt_neox", ALL),
    "bart": ("pairs/bart", ALL),
    "gpt2-c_proj": ("adapters/gpt2-base", {"target_modules": ["c_proj"], "fan_in_fan_out": True}),
    "mistral": ("decoders/mistral", {"target_modules": ["k_proj", "down_proj"], "layers_to_transform": [1]}),
    "gemma2": ("decoders/gemma2", {"target_modules": r".*\.(self_attn|mlp)\.\w+_proj", "exclude_modules": ["o_proj"]}),
    "qwen2": ("decoders/qwen2", ALL),
    "gemma3_text": ("decoders/gemma3_text", ALL),
    "olmo2": ("decoders/olmo2", ALL),
    "smollm3": ("decoders/smollm3", ALL),
    "mbart": ("pairs/mbart", {"target_modules": ["q_proj", "v_proj"]}),
    "m2m_100": ("pairs/m2m_100", ALL),
    "marian": ("pairs/marian", {"target_modules": r".*decoder.*(encoder_attn\.[kv]_proj|fc1)"}),
    "mixtral": ("decoders/mixtral-fused", {"target_modules": ["q_proj", "k_proj", "v_proj", "o_proj"]}),
    "qwen3_moe": ("decoders/qwen3_moe-fused", {"target_modules": ["v_proj", "mlp.down_proj"]}),
    "olmoe": ("decoders/olmoe", {"target_modules": ["q_proj", "o_proj"]}),
}
RECORDED = list(CASES)[:6]


def make_gpt2(folder: Path) -> None:
    torch.manual_seed(1)
    sizes = {"n_embd": 8, "n_inner": 6, "n_layer": 2, "n_head": 2, "n_positions": 24, "vocab_size": 16}
    rates = {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}
    config = transformers.GPT2Config(**sizes, **rates, bos_token_id=decoders.EOS, eos_token_id=decoders.EOS)
    model = transformers.GPT2LMHeadModel(config)
    for key, parameter in model.named_parameters():
        parameter.data.normal_(mean=float(parameter.dim() == 1 and key.endswith("weight")), std=0.4)
    model.to(torch.bfloat16).save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text())) + "\n")


class Loaded:
    """A folder in transformers, with the batch of its kind of model."""

    def __init__(self, folder: Path, languages: list[str]) -> None:
        self.pair = Peer(folder, languages, dict(zip(SOURCES, TARGETS, strict=True))) if languages else None
        self.model = self.pair.model if self.pair else decoders.load(folder)

    def loss(self) -> torch.Tensor:
        return self.pair.loss() if self.pair else decoders.loss_of(self.model)

    def adapt(self, adapter: Path, trainable: bool = False) -> "Loaded":
        """PEFT changes the model in place. It only warns of missing tensors and of settings that it overrules."""
        with warnings.catch_warnings(action="error"):
            peft.PeftModel.from_pretrained(self.model, adapter, is_trainable=trainable)
        return self


def languages_of(base: Path) -> list[str]:
    return list(json.loads(base.with_suffix(".json").read_text())["languages"]) if base.parent.name == "pairs" else []


def sample_count(languages: list[str]) -> int:
    return len(SOURCES) if languages else decoders.SAMPLES


def make_case(name: str, folder: Path) -> list[float]:
    """Saves the adapter, and gives its loss before each update and after the last."""
    base, settings = INTEROP / CASES[name][0], CASES[name][1]
    languages = languages_of(base)
    config = peft.LoraConfig(r=3, lora_alpha=5, task_type="SEQ_2_SEQ_LM" if languages else "CAUSAL_LM", **settings)
    model = peft.get_peft_model(Loaded(base, languages).model, config)
    torch.manual_seed(2)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data.normal_(std=0.2)
    shutil.rmtree(folder, ignore_errors=True)
    model.save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink()
    saved = json.loads((folder / "adapter_config.json").read_text()) | {"base_model_name_or_path": f"someone/{name}"}
    if isinstance(saved["target_modules"], list):
        saved["target_modules"].sort()
    (folder / "adapter_config.json").write_text(json.dumps(saved) + "\n")

    peer = Loaded(base, languages).adapt(folder, trainable=True)
    trained = [parameter for parameter in peer.model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=RATE, betas=(0.9, 0.98), eps=EPSILON, weight_decay=DECAY)
    losses = []
    for _ in range(UPDATES + 1):
        optimizer.zero_grad()
        loss = peer.loss()
        losses.append(round(loss.item(), 7))
        if getattr(peer.model.config, "output_router_logits", False):
            loss = loss + peer.model.config.router_aux_loss_coef * decoders.routing_of(peer.model)[0]
        loss.backward()  # type: ignore[no-untyped-call, unused-ignore]
        optimizer.step()
    return losses


def prepare(run: Comparison, base: Path, languages: list[str]) -> list[object]:
    """Gives the flags that cut the data into samples."""
    if languages:
        direction = write_pairs(run, languages, dict(zip(SOURCES, TARGETS, strict=True)))
        run.weft("prep", "--model", base, *direction, "--trainpref=text", "--destdir=data")
        return []
    decoders.prepare(run)
    return ["--tokens-per-sample", decoders.LENGTH]


def compare(run: Comparison, name: str) -> None:
    base = INTEROP / CASES[name][0]
    languages = languages_of(base)
    expected = make_case(name, run.folder / "adapter")
    samples = prepare(run, base, languages)
    scored = run.nats("data", "--gen-subset=train", "--path=adapter", "--base-model", base, *samples)
    check_near(run, [scored], expected[:1], f"{name}: PEFT's adapter in weft eval")
    for layout, launcher in {"1": [], "1+2": ["mpirun", "-np", "3"]}.items():
        flags = [*TRAINING.split(), *samples, "--batches-per-update", sample_count(languages)]
        flags += ["--cpu", "--save-dir", layout, "--shard-size", layout.replace("+", ",")]
        run.run(*launcher, run.program, "train", "data", "--finetune-from-model=adapter", "--base-model", base, *flags)
        lines = map(json.loads, (run.folder / layout / "metrics.jsonl").read_text().splitlines())
        losses = [line["loss"] * math.log(2) for line in lines if line["kind"] == "update"]
        check_near(run, losses, expected[:-1], f"{name}: five updates on {layout}")
    for form in ("peft", "hf"):
        run.weft("export", "--path=1+2/checkpoint_last.h5", "--format", form, "--out", form)
    exported = Loaded(base, languages).adapt(run.folder / "peft")
    check_near(run, [exported.loss().item()], expected[-1:], f"{name}: the exported adapter in PEFT")
    merged = Loaded(run.folder / "hf", languages)
    check_near(run, [merged.loss().item()], expected[-1:], f"{name}: the merged model in transformers")


def record() -> None:
    make_gpt2(INTEROP / CASES["gpt2"][0])
    recorded: dict[str, object] = {"peft": peft.__version__, "train": TRAINING}
    for name in RECORDED:
        base, nats = CASES[name][0], make_case(name, INTEROP / "adapters" / name)
        recorded[name] = {"base": base, "samples": sample_count(languages_of(INTEROP / base)), "nats": nats}
    lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in recorded.items())
    (INTEROP / "adapters/cases.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    sys.exit(decoders.main(__doc__, list(CASES), record, compare))
