"""Compare Weft with transformers on a small random model of each decoder family.

    python tests/peers/compare_decoders.py [--record] [CASE...]

Each model has odd settings, and no weight at a neutral value. Both programs take three AdamW updates on one batch.
Weft does so on one rank and on 1+2, and transformers then loads and scores its export. Both also continue a prompt.
A mixture of experts also minimises its balancing loss if its config says so, and the values of that are compared too.
With --record, the models and what transformers computes are written to tests/interop/decoders, and Weft is not run.
Needs transformers and PyTorch.
"""

import json
import math
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from comparison import ROOT, Comparison, argument_parser
from transformers.models.mixtral.modeling_mixtral import load_balancing_loss_func

RECORDED = ROOT / "tests/interop/decoders"
TOLERANCE = 2e-4  # in nats
LENGTH, SAMPLES, UPDATES, NEW_TOKENS = 12, 3, 3, 10
RATE, DECAY, EPSILON = 0.02, 0.5, 1e-4

# The words are numbered as a fairseq dictionary numbers them, after its four special tokens.
WORDS = "abcdefghijkl"
FIRST_WORD, EOS = 4, 2
TEXT = "f a l c c h b k d e j g i a f f l b e h c k a d g j i l e b h d a c k"
PROMPT = "f a l c c"

COMMON = {
    "vocab_size": 16,
    "hidden_size": 8,
    "intermediate_size": 6,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 24,
    "bos_token_id": EOS,
    "eos_token_id": EOS,
}
GROUPED = {"num_key_value_heads": 2, "head_dim": 6, "rms_norm_eps": 0.02, "pad_token_id": 6}
ORIGINAL = "original_max_position_embeddings"
YARN = {"rope_type": "yarn", "rope_theta": 9.0, "factor": 3.0, ORIGINAL: 8, "beta_fast": 1.1, "beta_slow": 0.3}
LLAMA3 = {"rope_type": "llama3", "rope_theta": 30.0, "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LINEAR = {"rope_type": "linear", "rope_theta": 20.0, "factor": 2.5}
LONGROPE = {"rope_type": "longrope", "rope_theta": 11.0, "short_factor": [1.1, 1.6], "long_factor": [2.3, 4.1]}
PLAIN = {"rope_type": "default", "rope_theta": 7.0}
GEMMA = GROUPED | {"query_pre_attn_scalar": 3, "sliding_window": 4, "final_logit_softcapping": 2.5}
PHI3 = {"hidden_size": 12, "num_attention_heads": 2, "num_key_value_heads": 1, "pad_token_id": 6}
NEOX = {"hidden_size": 12, "num_attention_heads": 2, "layer_norm_eps": 0.03}
MIXTURE = GROUPED | {"rope_parameters": PLAIN, "output_router_logits": True, "router_aux_loss_coef": 0.7}
OLMOE = MIXTURE | {"head_dim": 2, "num_experts": 5, "num_experts_per_tok": 3}

# A case's model_type is its name up to the dash. With "-fused", each layer's experts are saved as two tensors.
CASES: dict[str, dict[str, Any]] = {
    "llama-attention_bias": GROUPED | {"attention_bias": True, "rope_parameters": LINEAR, "hidden_act": "gelu"},
    "llama-mlp_bias": GROUPED | {"pad_token_id": None, "mlp_bias": True, "rope_parameters": LLAMA3 | {ORIGINAL: 20}},
    "mistral": GROUPED | {"sliding_window": 5, "rope_parameters": PLAIN},
    "qwen2": GROUPED
    | {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1, "rope_parameters": YARN},
    "qwen3": GROUPED
    | {
        "attention_bias": True,
        "tie_word_embeddings": True,
        "rope_parameters": YARN | {"truncate": False, "mscale": 2.0, "mscale_all_dim": 0.5},
    },
    "gemma2": GEMMA
    | {"attn_logit_softcapping": 1.5, "tie_word_embeddings": False, "attention_bias": True, "rope_parameters": PLAIN},
    "gemma3_text": GEMMA
    | {"sliding_window_pattern": 2, "rope_parameters": {"full_attention": LINEAR, "sliding_attention": PLAIN}},
    "olmo2": GROUPED | {"attention_bias": True, "rope_parameters": PLAIN},
    # Training is long and the prompt is short, so the greedy text passes from one list of factors to the other.
    "phi3-long": PHI3
    | {ORIGINAL: 8, "sliding_window": 7, "rope_parameters": LONGROPE | {"partial_rotary_factor": 0.7}},
    "phi3-short": PHI3 | {ORIGINAL: 12, "rope_parameters": LONGROPE | {"partial_rotary_factor": 0.7}},
    "smollm3": GROUPED
    | {"no_rope_layer_interval": 2, "use_sliding_window": True, "sliding_window": 4, "rope_parameters": PLAIN},
    "gpt_neox": NEOX | {"rope_parameters": PLAIN | {"partial_rotary_factor": 0.7}},
    "gpt_neox-serial": NEOX
    | {
        "use_parallel_residual": False,
        "attention_bias": False,
        "tie_word_embeddings": True,
        "hidden_act": "gelu_fast",
        "rope_parameters": LINEAR | {"partial_rotary_factor": 0.4},
    },
    "mixtral": MIXTURE | {"num_local_experts": 4, "sliding_window": 5},
    "mixtral-fused": MIXTURE | {"num_local_experts": 3, "output_router_logits": False},
    "qwen3_moe": MIXTURE
    | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 5, "norm_topk_prob": True},
    # Layers 1 and 5 have experts.
    "qwen3_moe-fused": MIXTURE
    | {"num_experts": 3, "num_experts_per_tok": 1, "moe_intermediate_size": 5, "head_dim": 2, "attention_bias": True}
    | {"num_hidden_layers": 6, "decoder_sparse_step": 2, "mlp_only_layers": [3]}
    | {"use_sliding_window": True, "sliding_window": 4, "tie_word_embeddings": True},
    "olmoe": OLMOE | {"attention_bias": True},
    "olmoe-fused": OLMOE | {"norm_topk_prob": True, "hidden_act": "gelu", "output_router_logits": False},
}
# --balance-loss, for a config that does not ask for transformers' own. Weft then takes that for each layer apart.
BALANCED_BY_FLAG = {"olmoe-fused": 0.9}


def ids_of(text: str) -> list[int]:
    return [FIRST_WORD + WORDS.index(word) for word in text.split()]


def load(folder: Path) -> Any:  # noqa: ANN401
    """With eager attention, the only kind on a CPU that caps scores, and eager experts, which take any width."""
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder,
        dtype=torch.float32,
        attn_implementation="eager",
        experts_implementation="eager",
        output_loading_info=True,
    )
    if any(report.values()):
        raise SystemExit(f"{folder}: {report}")
    return model


def inputs() -> torch.Tensor:
    return torch.tensor([EOS, *ids_of(TEXT)]).view(SAMPLES, LENGTH)


def loss_of(model: Any) -> torch.Tensor:  # noqa: ANN401
    logits = model(inputs()).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), torch.tensor([*ids_of(TEXT), EOS]))


def routing_of(model: Any) -> tuple[torch.Tensor, torch.Tensor]:  # noqa: ANN401
    """The balancing loss as a mean over micro-batches of one sample, and the tokens of each expert of each layer."""
    outputs = [model(sample[None], output_router_logits=True) for sample in inputs()]
    active = model.config.num_experts_per_tok
    logits = torch.cat([torch.stack(output.router_logits) for output in outputs], dim=1)
    chosen = logits.topk(active).indices
    tokens = torch.nn.functional.one_hot(chosen, logits.shape[-1]).sum(dim=(1, 2))
    losses = [output.aux_loss for output in outputs]
    if not model.config.output_router_logits:
        layers = [layer for output in outputs for layer in output.router_logits]
        losses = [load_balancing_loss_func((layer,), logits.shape[-1], active) for layer in layers]
    return torch.stack(losses).mean(), tokens


def greedy(model: Any) -> str:  # noqa: ANN401
    """Each token from a whole pass. As Weft's --min-len does, this keeps the text from ending."""
    ids = ids_of(PROMPT)
    for _ in range(NEW_TOKENS):
        logits = model(torch.tensor([ids])).logits[0, -1]
        logits[EOS] = -math.inf
        ids.append(int(logits.argmax()))
    return " ".join(["<s>", "<pad>", "</s>", "<unk>", *WORDS][id_] for id_ in ids)


def make_case(name: str, folder: Path) -> dict[str, Any]:
    """Saves the model, and gives its loss before each update and after the last."""
    torch.manual_seed(1)
    settings = json.loads(json.dumps(COMMON | CASES[name]))  # transformers edits what it is given
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(name.split("-")[0], **settings)
    )
    for key, parameter in model.named_parameters():
        is_gain = parameter.dim() == 1 and key.endswith("weight") and not name.startswith("gemma")
        parameter.data.normal_(mean=float(is_gain), std=0.5 if parameter.dim() > 1 else 0.3)
    shutil.rmtree(folder, ignore_errors=True)
    model.to(torch.bfloat16).save_pretrained(folder, save_original_format=not name.endswith("-fused"))
    (folder / "generation_config.json").unlink()
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text())) + "\n")

    model = load(folder)
    continued = greedy(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=RATE, betas=(0.9, 0.98), eps=EPSILON, weight_decay=DECAY)
    losses, balance, loads = [], [], []
    for update in range(UPDATES + 1):
        optimizer.zero_grad()
        loss = loss_of(model)
        losses.append(round(loss.item(), 7))
        if hasattr(model.config, "num_experts_per_tok") and update < UPDATES:
            balance_loss, tokens = routing_of(model)
            balance.append(round(balance_loss.item(), 7))
            loads.append(tokens)
            weight = model.config.router_aux_loss_coef if model.config.output_router_logits else 0
            loss = loss + BALANCED_BY_FLAG.get(name, weight) * balance_loss
        loss.backward()  # type: ignore[no-untyped-call, unused-ignore]
        optimizer.step()
    routing = {"balance": balance, "load": torch.stack(loads).sum(dim=0).tolist()} if loads else {}
    flags = {"flags": f"--balance-loss {BALANCED_BY_FLAG[name]}"} if name in BALANCED_BY_FLAG else {}
    return {"nats": losses, "continued": continued} | routing | flags


def train_flags() -> str:
    return (
        f"--tokens-per-sample {LENGTH} --batch-size 1 --batches-per-update {SAMPLES} --max-update {UPDATES} "
        f"--optimizer cpu_adam --lr {RATE} --adam-betas 0.9,0.98 --adam-eps {EPSILON} --weight-decay {DECAY} "
        "--clip-norm 0 --log-interval 1 --no-epoch-checkpoints --threads 1"
    )


def generate_flags() -> str:
    return f"--min-len {NEW_TOKENS} --max-len-b {NEW_TOKENS} --threads 1"


def prepare(run: Comparison) -> None:
    (run.folder / "text").write_text(TEXT + "\n")
    (run.folder / "dict.txt").write_text("".join(f"{word} 1\n" for word in WORDS))
    run.weft("prep", "--only-source", "--trainpref=text", "--srcdict=dict.txt", "--destdir=data")


def compare(run: Comparison, name: str) -> None:
    expected = make_case(name, run.folder / "model")
    prepare(run)
    for layout, launcher in {"1": [], "1,2": ["mpirun", "-np", "3"]}.items():
        flags = [*train_flags().split(), "--cpu", "--save-dir", layout, "--shard-size", layout]
        flags += expected.get("flags", "").split()
        run.run(*launcher, run.program, "train", "data", "--finetune-from-model=model", *flags)
        lines = [json.loads(line) for line in (run.folder / layout / "metrics.jsonl").read_text().splitlines()]
        losses = [line["loss"] * math.log(2) for line in lines if line["kind"] == "update"]
        run.weft("export", "--path", f"{layout}/checkpoint_last.h5", "--out", f"{layout}/out", "--max-shard-gb=2e-6")
        losses.append(loss_of(load(run.folder / layout / "out")).item())
        gap = max(abs(ours - theirs) for ours, theirs in zip(losses, expected["nats"], strict=True))
        run.check(
            gap < TOLERANCE, f"{name} on {layout.replace(',', '+')}: three updates and the export, {gap:.1e} apart"
        )
        if "balance" in expected:
            balance = [line["balance_loss"] for line in lines if line["kind"] == "update"]
            gap = max(abs(ours - theirs) for ours, theirs in zip(balance, expected["balance"], strict=True))
            loads = [line["tokens"] for line in lines if line["kind"] == "experts"]
            run.check(
                gap < TOLERANCE and loads == [expected["load"]],
                f"{name}: the balancing loss, {gap:.1e} apart, and the load",
            )
    text = run.weft("generate", "data", "--path=model", "--cpu", *generate_flags().split(), text=PROMPT + "\n").strip()
    run.check(text == expected["continued"], f"{name}: greedy text '{text}'")


def record() -> None:
    recorded = {
        "transformers": transformers.__version__,
        "words": WORDS,
        "text": TEXT,
        "prompt": PROMPT,
        "train": train_flags(),
        "generate": generate_flags(),
        **{name: make_case(name, RECORDED / name) for name in CASES},
    }
    lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in recorded.items())
    (RECORDED / "cases.json").write_text(f"{{\n{lines}\n}}\n")


def main(
    about: str | None, cases: list[str], record: Callable[[], None], compare: Callable[[Comparison, str], None]
) -> int:
    parser = argument_parser(about)
    parser.add_argument("cases", nargs="*", default=cases)
    parser.add_argument("--record", action="store_true")
    args = parser.parse_args()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    if args.record:
        record()
        return 0
    failures = 0
    for name in args.cases:
        with tempfile.TemporaryDirectory() as folder:
            run = Comparison(args.weft, Path(folder))
            compare(run, name)
            failures += run.failures
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(__doc__, list(CASES), record, compare))
