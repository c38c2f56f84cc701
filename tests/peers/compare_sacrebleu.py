"""Compares Weft's BLEU and chrF with sacreBLEU's, for German, Finnish and Chinese. Needs `pip install sacrebleu`.

Small models are trained on Multi30k, on Tatoeba and on made-up Chinese. sacreBLEU then scores what `weft generate`
prints against the text files that `weft prep` was given.
"""

import json
import random
import re
import tempfile
from pathlib import Path

from comparison import SHARED, Comparison, argument_parser
from sacrebleu.metrics import BLEU, CHRF

Pairs = list[tuple[str, str]]
TOKENIZERS = ["13a", "zh", "intl", "char", "none"]
VALID_PAIRS = 200
MAX_LEN_B = 40


def read_pairs(prefix: Path, language: str) -> Pairs:
    sides = [Path(f"{prefix}.{name}").read_text().rstrip("\n").split("\n") for name in ("en", language)]
    return list(zip(*sides, strict=True))


def made_up_chinese() -> Pairs:
    """With Latin words, numbers, and punctuation of full width, which SentencePiece's normalisation changes."""
    words = [
        *"红绿蓝猫狗鸟吃看找小大老",
        "\uff0c",
        "\uff01",
        "“",
        "”",
        "—",
        "…",
        "GPU",
        "3.5",
        "1-2",
        "𠀀",
        "\uff12",
        "(",
        "&amp;",
    ]
    draws = random.Random(1)
    rows = [draws.choices(range(len(words)), k=draws.randint(4, 9)) for _ in range(3000)]
    return [(" ".join(f"w{i}" for i in row), "".join(words[i] for i in row) + "。") for row in rows]


def compare(comparison: Comparison, language: str, pairs: Pairs, prep: list[str], updates: int) -> None:
    random.Random(1).shuffle(pairs)
    valid = pairs[:VALID_PAIRS]
    for split, part in (("valid", valid), ("train", pairs[VALID_PAIRS:])):
        for name, lines in zip(("en", language), zip(*part, strict=True), strict=True):
            (comparison.folder / f"{split}.{name}").write_text("\n".join(lines) + "\n")
    data, run = f"data-{language}", f"run-{language}"
    comparison.weft(
        "prep", "-s", "en", "-t", language, "--trainpref=train", "--validpref=valid", "--destdir", data, *prep
    )
    search = json.dumps({"beam": 1, "max_len_b": MAX_LEN_B})
    recipe = "--arch transformer_tiny --cpu --threads 1 --max-tokens 1000 --lr 3e-3 --dropout 0 --no-epoch-checkpoints"
    ending = f"--max-update {updates} --validate-interval 1000 --save-interval 1000 --save-dir {run}"
    comparison.weft("train", data, *recipe.split(), *ending.split(), "--eval-bleu", "--eval-bleu-args", search)

    generate = f"generate --path {run}/checkpoint_last.h5 --cpu --threads 1 --beam 1 --max-len-b {MAX_LEN_B}".split()
    said = comparison.weft(*generate, text="".join(source + "\n" for source, _ in valid)).split("\n")[:-1]
    references = [[target for _, target in valid]]

    def check(ours: float, theirs: float, what: str) -> None:
        agree = theirs > 0 and abs(ours - theirs) < 0.01
        comparison.check(agree, f"{language}, {what}: {ours:.4f} in Weft, {theirs:.4f} in sacreBLEU")

    def printed(*flags: str) -> float:
        return float(
            re.findall(r" = ([0-9.]+)", comparison.weft(*generate, data, "--gen-subset=valid", "--quiet", *flags))[0]
        )

    metrics = [json.loads(line) for line in (comparison.folder / run / "metrics.jsonl").read_text().splitlines()]
    validation = [line for line in metrics if line["kind"] == "valid"][-1]
    chrf = CHRF().corpus_score(said, references).score
    check(
        validation["bleu"],
        BLEU(trg_lang=language, force=True).corpus_score(said, references).score,
        "BLEU in validation",
    )
    check(validation["chrf"], chrf, "chrF in validation")
    check(printed("--scoring=chrf"), chrf, "--scoring chrf")
    for name in TOKENIZERS if language != "zh" else TOKENIZERS[:-1]:  # with none, each Chinese line is one word
        theirs = BLEU(tokenize=name, force=True).corpus_score(said, references).score
        check(printed("--sacrebleu-tokenizer", name), theirs, f"--sacrebleu-tokenizer {name}")


def main() -> int:
    arguments = argument_parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        comparison = Comparison(arguments.weft, Path(folder))
        pieces = ["--bpe", "sentencepiece", "--vocab-size"]
        few_words = ["--nwordssrc", "600", "--nwordstgt", "600"]  # so that many are unknown
        compare(comparison, "de", read_pairs(SHARED / "data/multi30k/train", "de"), few_words, 300)
        compare(comparison, "fi", read_pairs(SHARED / "data/tatoeba-en-fi/pairs", "fi"), [*pieces, "500"], 300)
        compare(comparison, "zh", made_up_chinese(), [*pieces, "100"], 300)
    return 1 if comparison.failures else 0


if __name__ == "__main__":
    raise SystemExit(main())
