"""Compare Weft with transformers on BART, mBART, M2M100, NLLB and Marian.

python tests/peers/compare_encoder_decoders.py            small random models, and Weft's own translation models
python tests/peers/compare_encoder_decoders.py --record   also write those cases to tests/interop/pairs
python tests/peers/compare_encoder_decoders.py --real DIR a pretrained model, such as facebook/bart-large-cnn
"""

import io
import json
import math
import re
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import sentencepiece
import tokenizers
import torch
import transformers
from comparison import ROOT, Comparison, argument_parser

SOURCES = ["the weft goes over the warp", "and then under it", "the loom has ten threads", "a shuttle goes through"]
TARGETS = ["kude menee loimen yli", "ja sitten sen ali", "puissa on kymmenen lankaa", "sukkula menee"]
NEWS = {
    "The town's only mill closed on Friday after 120 years, and forty weavers lost their jobs.": "The mill has closed.",
    "Heavy rain flooded the station overnight, so no trains will run before Monday.": "Floods stop trains.",
}
TRAINING = (
    "--optimizer cpu_adam --adam-betas 0.9,0.98 --adam-eps 1e-6 --weight-decay 0.3 --lr 0.01 --max-update 3 "
    "--batch-size 1 --batches-per-update 4 --disable-validation --threads 1"
)
SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]
SIZES = {"d_model": 12, "max_position_embeddings": 40, "dropout": 0.0, "attention_dropout": 0.0}
SIZES |= {"encoder_layers": 1, "encoder_attention_heads": 3, "encoder_ffn_dim": 7, "encoder_layerdrop": 0.0}
SIZES |= {"decoder_layers": 2, "decoder_attention_heads": 2, "decoder_ffn_dim": 10, "decoder_layerdrop": 0.0}


def learn_pieces(lines: list[str], path: Path) -> list[tuple[str, float]]:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=model,
        vocab_size=40,
        hard_vocab_limit=False,
        normalization_rule_name="identity",
        minloglevel=2,
    )
    path.write_bytes(model.getvalue())
    learnt = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return [(learnt.id_to_piece(i), learnt.get_score(i)) for i in range(3, len(learnt))]


def numbered(tokens: list[str], path: Path | None = None) -> dict[str, int]:
    ids = {token: number for number, token in enumerate(dict.fromkeys(tokens))}
    if path:
        path.write_text(json.dumps(ids))
    return ids


def bart_tokenizer(_: Path) -> Any:  # noqa: ANN401
    merges = [("t", "h"), ("th", "e"), ("e", "n"), ("Ġ", "the")]
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocab = numbered([*SPECIALS, *letters, *map("".join, merges), "<mask>"])
    return transformers.BartTokenizer(vocab=vocab, merges=merges)


def mbart_tokenizer(scratch: Path, fifty: bool = False) -> Any:  # noqa: ANN401
    kind = transformers.MBart50Tokenizer if fifty else transformers.MBartTokenizer
    codes = sys.modules[kind.__module__].FAIRSEQ_LANGUAGE_CODES
    pieces = learn_pieces(SOURCES + TARGETS, scratch / "spm")
    return kind(vocab=[(token, 0.0) for token in SPECIALS] + pieces + [(code, 0.0) for code in [*codes, "<mask>"]])


def nllb_tokenizer(_: Path) -> Any:  # noqa: ANN401
    merges = [("▁", "t"), ("h", "e"), ("▁t", "he"), ("e", "n")]
    codes = ["deu_Latn", "eng_Latn", "fin_Latn"]
    vocab = numbered([*SPECIALS, "▁", *"abcdefghijklmnopqrstuvwxyz", *map("".join, merges), *codes, "<mask>"])
    return transformers.NllbTokenizer(vocab=vocab, merges=merges, additional_special_tokens=codes)


def m2m_tokenizer(scratch: Path) -> Any:  # noqa: ANN401
    pieces = sorted(piece for piece, _ in learn_pieces(SOURCES + TARGETS, scratch / "spm"))
    numbered(SPECIALS + pieces, scratch / "ids")
    return transformers.M2M100Tokenizer(str(scratch / "ids"), str(scratch / "spm"), language_codes="wmt21")


def marian_tokenizer(scratch: Path, apart: bool = False) -> Any:  # noqa: ANN401
    source, target = (
        [p for p, _ in learn_pieces(text, scratch / name)] for text, name in ((SOURCES, "s"), (TARGETS, "t"))
    )
    files = [str(scratch / name) for name in ("s", "t", "ids")]
    if not apart:
        numbered(["</s>", "<unk>", *sorted(source + target), "<pad>"], scratch / "ids")
        return transformers.MarianTokenizer(*files)
    numbered(["</s>", "<unk>", "<pad>", *sorted(source)], scratch / "ids")
    numbered(["</s>", "<unk>", "<pad>", *sorted(target)], scratch / "target_ids")
    return transformers.MarianTokenizer(*files, str(scratch / "target_ids"), separate_vocabs=True)


# The model's type, its tokenizer, its two languages, its odd settings, and its search.
Case = tuple[str, Callable[[Path], Any], str, dict[str, Any], dict[str, Any]]
CASES: dict[str, Case] = {
    "bart": (
        "bart",
        bart_tokenizer,
        "en fi",
        {"scale_embedding": True, "activation_function": "gelu_new", "decoder_start_token_id": 3},
        {
            "forced_bos_token_id": 0,
            "no_repeat_ngram_size": 2,
            "min_length": 6,
            "length_penalty": 2.0,
            "early_stopping": True,
        },
    ),
    "mbart": ("mbart", mbart_tokenizer, "en_XX fi_FI", {"activation_function": "relu"}, {"early_stopping": "never"}),
    "mbart50": (
        "mbart",
        lambda scratch: mbart_tokenizer(scratch, fifty=True),
        "en_XX fi_FI",
        {"tie_word_embeddings": False, "decoder_start_token_id": 2},
        {"num_beams": 1, "min_new_tokens": 4},
    ),
    "m2m_100": ("m2m_100", m2m_tokenizer, "en de", {"activation_function": "silu"}, {"no_repeat_ngram_size": 1}),
    "nllb": (
        "m2m_100",
        nllb_tokenizer,
        "eng_Latn fin_Latn",
        {"d_model": 18, "scale_embedding": False},
        {"length_penalty": 0.6},
    ),
    "marian": (
        "marian",
        marian_tokenizer,
        "en fi",
        {"scale_embedding": True, "activation_function": "swish"},
        {"renormalize_logits": True, "min_length": 4},
    ),
    "marian_apart": (
        "marian",
        lambda scratch: marian_tokenizer(scratch, apart=True),
        "en fi",
        {"share_encoder_decoder_embeddings": False, "d_model": 9, "decoder_attention_heads": 1},
        {"no_repeat_ngram_size": 3},
    ),
}


class Peer:
    """A folder as transformers runs it, between two languages."""

    def __init__(self, folder: Path, languages: list[str], pairs: dict[str, str]) -> None:
        self.model, info = transformers.AutoModelForSeq2SeqLM.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True
        )
        self.complaints = {key: names for key, names in info.items() if names}
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self.has_languages = hasattr(self.tokenizer, "set_tgt_lang_special_tokens")
        if self.has_languages:
            self.tokenizer.src_lang, self.tokenizer.tgt_lang = languages
        self.pairs = [
            self.tokenizer(source, text_target=target, return_tensors="pt") for source, target in pairs.items()
        ]

    def ids(self, key: str) -> list[int]:
        return [number for pair in self.pairs for number in pair[key][0].tolist()]

    def loss(self) -> torch.Tensor:
        total = 0
        for pair in self.pairs:
            total += self.model(pair["input_ids"], labels=pair["labels"]).loss * pair["labels"].numel()
        return torch.as_tensor(total / len(self.ids("labels")))

    def train(self) -> list[float]:
        # Marian's sinusoids are built frozen, which from_pretrained forgets. Training them would be lost on saving.
        for module in self.model.modules():
            if type(module).__name__ == "MarianSinusoidalPositionalEmbedding":
                module.requires_grad_(False)
        optimizer = torch.optim.AdamW(self.model.parameters(), lr=0.01, betas=(0.9, 0.98), eps=1e-6, weight_decay=0.3)
        losses = []
        for _ in range(3):
            optimizer.zero_grad()
            loss = self.loss()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return losses

    def translate(self, **search: object) -> list[str]:
        labels = self.pairs[0]["labels"][0].tolist()
        if self.has_languages and labels[-1] == self.tokenizer.eos_token_id:
            search["forced_bos_token_id"] = labels[0]
        elif self.has_languages:
            search["decoder_start_token_id"] = labels[-1]
        outputs = [self.model.generate(pair["input_ids"], **search)[0, 1:] for pair in self.pairs]
        outputs = [ids[ids != search.get("forced_bos_token_id", -1)] for ids in outputs]  # M2M100's are not special
        return [" ".join(self.tokenizer.decode(ids, skip_special_tokens=True).split()) for ids in outputs]


def make_model(case: Case, folder: Path, scratch: Path) -> None:
    model_type, make_tokenizer, languages, settings, search = case
    torch.manual_seed(1)
    tokenizer = make_tokenizer(scratch)
    tokens = tokenizer.get_vocab() | getattr(tokenizer, "lang_token_to_id", {})
    spare = 2 if model_type == "m2m_100" else 0  # as its real models have
    ids = {"vocab_size": max(tokens.values()) + 1 + spare, "pad_token_id": tokenizer.pad_token_id}
    if model_type == "marian":
        tokens = tokenizer.target_encoder if tokenizer.separate_vocabs else tokens
        ids |= {"decoder_start_token_id": tokenizer.pad_token_id, "decoder_vocab_size": len(tokens)}
    config = transformers.AutoConfig.for_model(model_type, **(SIZES | ids | settings))
    model = transformers.AutoModelForSeq2SeqLM.from_config(config)
    for key, parameter in model.named_parameters():
        if parameter.requires_grad:  # as all are but Marian's sinusoids
            is_gain = parameter.dim() == 1 and key.endswith("weight")
            parameter.data.normal_(mean=float(is_gain), std=0.4 if parameter.dim() == 2 else 0.1)
    if hasattr(model, "final_logits_bias"):
        model.final_logits_bias.normal_()
        model.final_logits_bias[0, tokenizer.eos_token_id] = 2.0  # so that some hypotheses end by themselves
    # Only words and what may be forced come out, so that texts can be compared.
    language = languages.split()[1]
    forced = [tokenizer.eos_token, language, f"__{language}__", "<s>" if model_type == "bart" else ""]
    allowed = {i for token, i in tokens.items() if re.fullmatch("[▁Ġ]?[a-z]+", token) or token in forced}
    others = sorted(set(range(model.lm_head.out_features)) - allowed)
    model.generation_config.update(**({"num_beams": 3, "max_length": 12, "suppress_tokens": others} | search))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    for file in folder.glob("*.json"):
        file.write_text(json.dumps(json.loads(file.read_text()), ensure_ascii=False) + "\n")  # on one line


def write_pairs(run: Comparison, languages: list[str], pairs: dict[str, str]) -> list[str]:
    for language, lines in zip(languages, (list(pairs), list(pairs.values())), strict=True):
        (run.folder / f"text.{language}").write_text("\n".join(lines) + "\n")
    return ["-s", languages[0], "-t", languages[1]]


def check_ids(run: Comparison, name: str, peer: Peer) -> None:
    with h5py.File(run.folder / "data/test.h5") as file:
        ours = [file[side]["tokens"][:].tolist() for side in ("source", "target")]
    run.check(ours == [peer.ids("input_ids"), peer.ids("labels")], f"{name}: both sides' ids")


def check_text(run: Comparison, what: str, theirs: list[str], sources: list[str], *flags: object) -> None:
    output = run.weft("generate", "--cpu", "--threads=1", *flags, text="\n".join(sources) + "\n")
    ours = [" ".join(line.split()) for line in output.splitlines()]
    run.check(ours == theirs, f"{what}: {ours[0]!r}" if ours == theirs else f"{what}: {ours} against {theirs}")


def check_near(run: Comparison, ours: list[float], theirs: list[float], what: str) -> None:
    gap = max(abs(a - b) for a, b in zip(ours, theirs, strict=True))
    run.check(gap < 2e-4, f"{what}: {ours[-1]:.6f} nats, at most {gap:.1e} apart")


def compare_case(run: Comparison, name: str, record: bool) -> None:
    languages = CASES[name][2].split()
    pairs = dict(zip(SOURCES, TARGETS, strict=True))
    make_model(CASES[name], run.folder / "model", run.folder)
    direction = write_pairs(run, languages, pairs)
    peer = Peer(run.folder / "model", languages, pairs)
    expected = {"transformers": transformers.__version__, "languages": languages, "training": TRAINING}
    expected |= {"sources": SOURCES, "targets": TARGETS, "source_ids": peer.ids("input_ids")}
    expected |= {"target_ids": peer.ids("labels"), "translations": peer.translate()}
    losses, trained = peer.train(), peer.loss().item()
    if record:
        cases = ROOT / "tests/interop/pairs"
        shutil.rmtree(cases / name, ignore_errors=True)
        shutil.copytree(run.folder / "model", cases / name)
        (cases / f"{name}.json").write_text(json.dumps(expected | {"losses": losses, "trained": trained}) + "\n")

    run.weft("prep", "--model", "model", *direction, "--trainpref", "text", "--testpref", "text", "--destdir", "data")
    check_ids(run, name, peer)
    check_text(run, f"{name}: the search", expected["translations"], SOURCES, "--path", "model", *direction)
    for layout, ranks in (("1", 1), ("1+2", 3)):
        run.run(
            *("mpirun", "-np", ranks, run.program, "train", "data", "--finetune-from-model", "model", "--cpu"),
            *TRAINING.split(),
            *("--shard-size", layout.replace("+", ","), "--save-dir", layout, "--metrics-file", f"{layout}.jsonl"),
        )
        lines = map(json.loads, (run.folder / f"{layout}.jsonl").read_text().splitlines())
        ours = [line["loss"] * math.log(2) for line in lines if line["kind"] == "update"]
        check_near(run, ours, losses, f"{name}: three updates on {layout}")
    run.weft("export", "--path", "1+2/checkpoint_last.h5", "--out", "out", "--format", "hf")
    exported = Peer(run.folder / "out", languages, pairs)
    run.check(not exported.complaints, f"{name}: the export loads whole {exported.complaints or ''}")
    check_near(run, [exported.loss().item()], [trained], f"{name}: the export")


OWN_MODELS = {
    "post_norm": "--arch transformer",
    "pre_norm": "--arch transformer --share-all-embeddings --encoder-normalize-before --decoder-normalize-before",
    "learned": "--arch transformer --encoder-learned-pos --decoder-learned-pos --layernorm-embedding",
    "marian_arch": "--arch marian",
    "mbart_arch": "--arch mbart_base",
    "two_dictionaries": "--arch transformer",
}


def compare_own_model(run: Comparison, name: str) -> None:
    pairs = dict(zip(SOURCES, TARGETS, strict=True))
    direction = write_pairs(run, ["en", "fi"], pairs)
    splits = ["--trainpref", "text", "--testpref", "text", "--destdir", "data"]
    joined = [] if name == "two_dictionaries" else ["--joined-dictionary"]
    run.weft("prep", *direction, *splits, "--bpe", "sentencepiece", "--vocab-size", 32, *joined)
    sizes = {"layers": 1, "embed-dim": 16, "ffn-embed-dim": 24, "attention-heads": 2}
    flags = [f"--{side}-{flag}={value}" for side in ("encoder", "decoder") for flag, value in sizes.items()]
    flags += ["--lr=0.02", "--max-update=30", "--batch-size=4", "--threads=1", "--no-epoch-checkpoints"]
    run.weft("train", "data", *OWN_MODELS[name].split(), *flags, "--cpu")
    run.weft("export", "--path", "checkpoints/checkpoint_last.h5", "--out", "out", "--format", "hf")
    peer = Peer(run.folder / "out", ["en", "fi"], pairs)
    run.check(not peer.complaints, f"{name}: the export loads whole {peer.complaints or ''}")
    check_ids(run, name, peer)
    check_near(run, [run.nats("data", "--path", "checkpoints/checkpoint_last.h5")], [peer.loss().item()], name)
    check_text(run, f"{name}: the search", peer.translate(), SOURCES, "--path", "out")


def compare_real(run: Comparison, folder: Path, languages: list[str]) -> None:
    direction = write_pairs(run, languages, NEWS)
    peer = Peer(folder, languages, NEWS)
    run.weft("prep", "--model", folder, *direction, "--testpref", "text", "--destdir", "data")
    check_ids(run, folder.name, peer)
    with torch.no_grad():
        run.check_loss(run.nats("data", "--path", folder), peer.loss().item(), folder.name)
    for beam in (1, 4):
        theirs = peer.translate(num_beams=beam, min_length=0, max_length=18)
        flags = ["--beam", beam, "--min-len", 0, "--max-len-b", 16, "--batch-size", len(NEWS)]
        check_text(run, f"a beam of {beam}", theirs, list(NEWS), "--path", folder, *direction, *flags)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("names", nargs="*", default=[*CASES, *OWN_MODELS])
    parser.add_argument("--record", action="store_true")
    parser.add_argument("--real", type=Path)
    parser.add_argument("--languages", nargs=2, default=["source", "target"], help="for --real")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    failures = 0
    for name in [""] if arguments.real else arguments.names:
        with tempfile.TemporaryDirectory() as folder:
            run = Comparison(arguments.weft, Path(folder))
            try:
                if arguments.real:
                    compare_real(run, arguments.real.resolve(), arguments.languages)
                elif name in CASES:
                    compare_case(run, name, arguments.record)
                else:
                    compare_own_model(run, name)
            except SystemExit as failure:
                run.check(False, f"{name}: {failure}")
            failures += run.failures
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
