#!/usr/bin/env python3
"""Convert a fairseq .pt checkpoint to a .safetensors file that Weft loads with no arch flags.

A .pt file is a pickle, and reading it runs whatever code it holds: convert only files that you trust.
Run this where fairseq's PyTorch is installed.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

WEIGHT = re.compile(
    r"(en|de)coder\.(embed_tokens|embed_positions|layernorm_embedding|layer_norm|project_(in|out)_dim|output_projection"
    r"|layers\.\d+\.(fc[12]|(self_attn|encoder_attn|final)_layer_norm|(self|encoder)_attn\.(q|k|v|out)_proj))"
    r"\.(weight|bias)"
)
UNSUPPORTED = (
    "adaptive_input",
    "adaptive_softmax_cutoff",
    "character_embeddings",
    "cross_self_attention",
    "no_cross_attention",
    "add_bos_token",
)
ACTIVATIONS = ("relu", "gelu", "gelu_accurate", "gelu_fast")


class Refusal(Exception):
    """The checkpoint cannot be converted."""


def settings_of(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """The task's and the model's options under the names of their flags, from any of fairseq's three layouts."""
    config = checkpoint.get("cfg")
    settings: dict[str, Any] = {}
    for kind, group in [(k, config[k]) for k in ("task", "model")] if config else [("", checkpoint["args"])]:
        values = vars(group) if isinstance(group, argparse.Namespace) else dict(group)
        values.setdefault("task" if kind == "task" else "arch", values.get("_name"))
        for side in ("encoder", "decoder"):
            values.update({f"{side}_{key}": value for key, value in dict(values.get(side) or {}).items()})
        settings.update({key: value for key, value in values.items() if value is not None})
    return settings


def weights_of(state: dict[str, Any]) -> dict[str, Any]:
    """Under today's names: older releases fuse the three projections and number the norms."""
    weights = {}
    for name, tensor in state.items():
        if name.endswith((".version", "._float_tensor", ".embed_positions.weights")):
            continue
        norms = ("self_attn", "final") if name.startswith("encoder") else ("self_attn", "encoder_attn", "final")
        for number, norm in enumerate(norms):
            name = name.replace(f".layer_norms.{number}.", f".{norm}_layer_norm.")
        name = name.replace("decoder.embed_out", "decoder.output_projection.weight")
        if ".in_proj_" in name:
            weights.update({name.replace("in_proj_", f"{p}_proj."): tensor.chunk(3)[i] for i, p in enumerate("qkv")})
        else:
            weights[name] = tensor
    for name in weights:
        if not WEIGHT.fullmatch(name):
            raise Refusal(f"it has a {name}, which Weft's transformer lacks")
    return weights


def describe_stack(side: str, weights: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    flag, prefix, end = f"--{side}-", *(("source ", "source") if side == "encoder" else ("", "target"))
    vocabulary, input_width = weights[f"{side}.embed_tokens.weight"].shape
    ffn_width, width = weights[f"{side}.layers.0.fc1.weight"].shape
    heads = settings[f"{side}_attention_heads"]
    positions = "none" if settings.get("no_token_positional_embeddings") else "sinusoidal"
    longest = settings.get(f"max_{end}_positions") or settings.get("tokens_per_sample", 1024)
    if f"{side}.embed_positions.weight" in weights:
        positions, longest = "learned", len(weights[f"{side}.embed_positions.weight"]) - 2
    return {
        prefix + "vocabulary size": vocabulary,
        prefix + "end-of-text id": 2,
        prefix + "padding id": 1,
        flag + "layers": sum(name.startswith(side) and name.endswith(".fc1.weight") for name in weights),
        flag + "embed-dim": width,
        flag + "ffn-embed-dim": ffn_width,
        flag + "attention-heads": heads,
        flag + "kv-heads": heads,
        prefix + "head width": width // heads,
        flag + "input-dim": input_width,
        prefix + "positions": positions,
        f"--max-{end}-positions": longest,
        flag + "normalize-before": bool(settings.get(f"{side}_normalize_before")),
        prefix + "final norm": f"{side}.layer_norm.weight" in weights,
    }


def describe_model(weights: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    if not str(settings.get("arch")).startswith("transformer"):
        raise Refusal(f"its --arch is {settings.get('arch')}, and Weft has only fairseq's transformers")
    if settings.get("task") not in ("language_modeling", "translation"):
        raise Refusal(f"its --task is {settings.get('task')}, and only language_modeling and translation are converted")
    for key in UNSUPPORTED:
        if settings.get(key):
            raise Refusal(f"it was trained with --{key.replace('_', '-')}, which Weft lacks")
    activation = str(settings.get("activation_fn", "relu"))
    if activation not in ACTIVATIONS:
        raise Refusal(f"its --activation-fn is {activation}, and Weft has only {', '.join(ACTIVATIONS)}")
    shared = bool(settings.get("share_all_embeddings"))
    tied = shared or bool(settings.get("share_decoder_input_output_embed"))
    translates = "encoder.embed_tokens.weight" in weights
    return {
        "family": "fairseq",
        **describe_stack("decoder", weights, settings),
        "--decoder-output-dim": weights[f"decoder.{'embed_tokens' if tied else 'output_projection'}.weight"].shape[1],
        "--activation-fn": activation,
        "gated": False,
        "biases": True,
        "norm": "layer",
        "norm epsilon": 1e-5,
        "--layernorm-embedding": "decoder.layernorm_embedding.weight" in weights,
        "scaled embeddings": not settings.get("no_scale_embedding"),
        "--share-decoder-input-output-embed": tied,
        "encoder": translates,
        **({**describe_stack("encoder", weights, settings), "--share-all-embeddings": shared} if translates else {}),
    }


def languages_of(settings: dict[str, Any], folders: list[Path]) -> list[str]:
    """A run that took its languages from the names of its data did not record them."""
    if "source_lang" in settings and "target_lang" in settings:
        return [settings["source_lang"], settings["target_lang"]]
    pairs = (path.name.split(".")[1].split("-") for folder in folders for path in sorted(folder.glob("*.*-*.*.idx")))
    return next((pair for pair in pairs if len(pair) == 2), ["", ""])


def tokenizer_of(language: str, size: int, folders: list[Path], required: bool) -> dict[str, Any]:
    name = f"dict.{language}.txt" if language else "dict.txt"
    path = next((folder / name for folder in folders if (folder / name).is_file()), None)
    if path is None and required:
        raise Refusal(f"{folders[0]} has no {name}")
    if path is None:
        print(f"{name} was not found, so Weft will need DATA. To include it, give --data.", file=sys.stderr)
        return {"kind": "", "files": {}}
    text = path.read_bytes()
    if (symbols := len(text.splitlines()) + 4) != size:
        raise Refusal(f"it has {size} ids, but {path} makes {symbols}. Give its own data-bin with --data")
    return {"kind": "none", "files": {"dict.txt": text.hex()}}


def write_safetensors(path: Path, weights: dict[str, Any], metadata: dict[str, str]) -> None:
    header: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for name, tensor in weights.items():
        header[name] = {"dtype": "F32", "shape": list(tensor.shape), "data_offsets": [end, end + 4 * tensor.numel()]}
        end += 4 * tensor.numel()
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    partial = path.with_name(f"{path.name}.partial-{os.getpid()}")
    try:
        with partial.open("wb") as file:
            file.write(len(text).to_bytes(8, "little") + text)
            for tensor in weights.values():
                file.write(tensor.detach().float().contiguous().numpy().data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def convert(checkpoint: Any, source: Path, out: Path, data: Path | None) -> None:  # noqa: ANN401
    try:
        settings, weights = settings_of(checkpoint), weights_of(checkpoint["model"])
        model = describe_model(weights, settings)
    except (AttributeError, KeyError, TypeError) as error:
        raise Refusal(f"it is not a checkpoint of a fairseq transformer ({error!r})") from error
    folders = [data] if data else [source.parent, Path(str(settings.get("data", ".")).split(":")[0])]
    languages = languages_of(settings, folders) if model["encoder"] else ["", ""]
    tokenizers = [
        tokenizer_of(language, model[key], folders, data is not None) if key in model else {"kind": "", "files": {}}
        for language, key in ((languages[0], "source vocabulary size"), (languages[1], "vocabulary size"))
    ]
    sampling = () if model["encoder"] else ("tokens_per_sample", "sample_break_mode")
    training = {
        "arch": settings["arch"],
        "source_lang": languages[0],
        "target_lang": languages[1],
        "options": {key.replace("_", "-"): str(settings[key]) for key in sampling if key in settings},
        "updates": (checkpoint.get("optimizer_history") or [{}])[-1].get("num_updates", 0),
        "dropout": settings.get("dropout", 0),
        "attention_dropout": settings.get("attention_dropout", 0),
        "activation_dropout": settings.get("activation_dropout") or settings.get("relu_dropout", 0),
    }
    parts = {"model": model, "training": training, "source_tokenizer": tokenizers[0], "tokenizer": tokenizers[1]}
    metadata = {f"weft.{key}": json.dumps(value) for key, value in parts.items()}
    write_safetensors(out, weights, {"format": "pt", "weft.version": "1", **metadata})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoint", type=Path, help="fairseq's .pt file")
    parser.add_argument("out", type=Path, nargs="?", help="the new file; by default the same name with .safetensors")
    parser.add_argument(
        "--data", type=Path, help="the folder of the dictionaries; by default the checkpoint's or its run's"
    )
    args = parser.parse_args()
    out = args.out or args.checkpoint.with_suffix(".safetensors")
    try:
        if out.suffix != ".safetensors" or out.exists():
            raise Refusal(f"{out} must be a new file whose name ends in .safetensors")
        try:
            import torch

            checkpoint = torch.load(args.checkpoint, map_location="cpu", weights_only=False)
        except ImportError as error:
            raise Refusal(f"{error}. Run this with the Python that runs fairseq") from error
        except Exception as error:  # a pickle can raise anything
            raise Refusal(f"PyTorch cannot read it: {error}") from error
        convert(checkpoint, args.checkpoint, out, args.data)
    except (Refusal, OSError) as error:
        print(f"cannot convert {args.checkpoint}: {error}.", file=sys.stderr)
        return 2
    print(f"wrote {out}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
