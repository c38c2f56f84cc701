"""Trains the Multi30k recipe with Weft, and then times Weft and fairseq in turn on the same cores, for some rounds.

Weft runs two ranks of one thread, and fairseq one process of two threads, at the same tokens per update. Speed is
target tokens over the time in updates. Both decode the test set with the recipe's weights, so their BLEU must agree.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent.parent
DECK = ROOT / "input/multi30k.deck"
WARM_UP = 10
ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1",
}
FAIRSEQ_AT_ITS_BEST = {"OMP_NUM_THREADS": "2", "MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "16000000000"}

# Puts exported weights into a checkpoint of the same arch.
REPLACE_WEIGHTS = """
import json, sys, torch
state, raw = torch.load(sys.argv[1]), open(sys.argv[2], "rb").read()
start = 8 + int.from_bytes(raw[:8], "little")
for name, entry in json.loads(raw[8:start]).items():
    if name.endswith((".weight", ".bias")):
        first, end = entry["data_offsets"]
        values = torch.frombuffer(bytearray(raw[start + first : start + end]), dtype=torch.float32)
        state["model"][name] = values.view(entry["shape"])
torch.save(state, sys.argv[1])
"""


def run(command: list[str | Path], environment: dict[str, str] | None = None) -> tuple[str, float]:
    start = time.monotonic()
    result = subprocess.run(
        command, env=os.environ | ENVIRONMENT | (environment or {}), check=False, capture_output=True, text=True
    )
    if result.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{result.stdout}{result.stderr}")
    return result.stdout + result.stderr, time.monotonic() - start


def fairseq_flags() -> list[str]:
    """The deck as fairseq's command line, with an update in one batch."""
    flags = ["--optimizer=adam", "--decoder-embed-dim=128", "--decoder-ffn-embed-dim=512"]
    for line in DECK.read_text().splitlines():
        name, _, value = (part.strip() for part in line.partition("="))
        if name and not name.startswith("#") and name != "max-tokens":
            name = "max-tokens" if name == "tokens-per-update" else name
            flags.append(f"--{name}" if value in ("", "true") else f"--{name}={value}")
    return flags


def train_weft(options: argparse.Namespace, data: Path, folder: Path, more: list[str]) -> float:
    command = ["mpirun", "-np", "2", options.weft, "train", data, "--input", DECK, "--save-dir", folder, *more]
    run([*command, "--device=cpu", "--threads=1", *options.weft_flags.split()])
    lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    updates = [line for line in lines if line["kind"] == "update"][WARM_UP:]
    tokens: int = sum(line["wpb"] for line in updates)
    seconds: float = sum(line["seconds"] for line in updates)
    rate = tokens / seconds
    print(f"Weft: {len(updates)} updates of {tokens / len(updates):.0f} tokens, {seconds:.0f} s, {rate:.0f} tokens/s")
    return rate


def train_fairseq(options: argparse.Namespace, data: Path, folder: Path) -> float:
    command = [options.fairseq / "fairseq-train", data, *fairseq_flags(), "--cpu", "--save-dir", folder]
    command += [
        "--log-format=json",
        f"--log-interval={WARM_UP}",
        "--disable-validation",
        f"--max-update={options.updates}",
    ]
    output, _ = run(command, FAIRSEQ_AT_ITS_BEST)
    lines = [json.loads(text) for text in re.findall(r"train_inner[^{]*(\{.*\})", output)][1:]
    tokens = sum(float(line["wpb"]) for line in lines)
    rate = tokens / sum(float(line["wpb"]) / float(line["wps"]) for line in lines)
    print(f"fairseq: {WARM_UP * len(lines)} updates of {tokens / len(lines):.0f} tokens, {rate:.0f} tokens/s")
    return rate


def decode(name: str, command: list[str | Path], environment: dict[str, str]) -> float:
    output, seconds = run([*command, "--beam=5", "--quiet"], environment)
    rate = float(re.findall(r"([0-9.]+) tokens/s", output)[-1])
    print(f"{name}: {re.findall(r'BLEU4 = [0-9.]+', output)[-1]}, {rate:.0f} tokens/s, {seconds:.1f} s in all")
    return rate


def compare(options: argparse.Namespace, data: Path, trained: Path) -> tuple[float, float]:
    """One round: Weft's speed over fairseq's, in training and in decoding."""
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        training = train_weft(options, data, work / "weft", [f"--max-update={options.updates}", "--disable-validation"])
        training /= train_fairseq(options, data, work / "fairseq")
        theirs = work / "fairseq/checkpoint_last.pt"
        run([options.weft, "export", "--path", trained, "--format=fairseq", "--out", work / "export"])
        run([options.fairseq / "python", "-c", REPLACE_WEIGHTS, theirs, work / "export/model.safetensors"])
        generate = ["mpirun", "-np", "2", options.weft, "generate", data, "--path", trained, "--cpu", "--threads=1"]
        peer = [options.fairseq / "fairseq-generate", data, "--path", theirs, "--cpu", "--batch-size=128"]
        return training, decode("Weft", generate, {}) / decode("fairseq", peer, FAIRSEQ_AT_ITS_BEST)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("text", type=Path, help="a folder with train, valid and test, each .en and .de")
    parser.add_argument("--fairseq", type=Path, required=True, help="the bin folder of an environment with fairseq")
    parser.add_argument("--rounds", type=int, default=3, help="of the comparison")
    parser.add_argument("--updates", type=int, default=60, help="in each round, of which ten are not counted")
    parser.add_argument("--weft", type=Path, default=ROOT / "build/bin/weft", help="the program")
    parser.add_argument("--weft-flags", default="", help="more flags for its training, such as --bf16")
    parser.add_argument("--keep", type=Path, help="work in this folder, and leave it")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        work = options.keep or Path(temporary)
        data = work / "data-bin"
        splits = [f"--{split}pref={options.text / split}" for split in ("train", "valid", "test")]
        thresholds = ["--thresholdsrc=2", "--thresholdtgt=2"]
        if not data.exists():
            run(
                [
                    options.fairseq / "fairseq-preprocess",
                    "-s",
                    "en",
                    "-t",
                    "de",
                    *splits,
                    *thresholds,
                    "--destdir",
                    data,
                ]
            )
        train_weft(options, data, work / "recipe", [])
        ours = work / "recipe/checkpoint_last.h5"
        ratios = [compare(options, data, ours) for _ in range(options.rounds)]
    for name, values in zip(("trains", "decodes"), zip(*ratios, strict=True), strict=True):
        print(f"Weft {name} {statistics.median(values):.2f} times as fast ({min(values):.2f} to {max(values):.2f}).")


if __name__ == "__main__":
    main()
