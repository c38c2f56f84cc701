"""Times Weft beside PyTorch's FSDP2 on the same cores, in turn, and prints their speed, memory and ratios.

Both train GPT-2 on the tokens of DATA, sharded over ranks of one thread each, with Adam and clipping. The first update
of each run is not counted, unless it is the only one. PyTorch is timed with the allocator settings that make it
fastest; they raise its memory, so that is measured in a run without them.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
FAST_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "16000000000"}


@dataclass
class Timing:
    seconds: list[float]  # of each update
    peak_bytes: int  # resident, on the largest rank


def run(command: list[str], environment: dict[str, str]) -> str:
    result = subprocess.run(command, env=os.environ | environment, check=False, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def time_weft(options: argparse.Namespace, more: list[str]) -> Timing:
    flags = {
        "arch": "gpt2",
        "decoder-layers": options.layers,
        "decoder-embed-dim": options.width,
        "decoder-attention-heads": options.heads,
        "tokens-per-sample": options.length,
        "batch-size": options.batch_size,
        "max-update": options.updates,
        "dropout": 0,
        "attention-dropout": 0,
        "lr": 1e-4,
        "clip-norm": 1,
        "device": "cpu",
        "threads": 1,
    }
    with tempfile.TemporaryDirectory() as folder:
        metrics = Path(folder) / "metrics.jsonl"
        command = ["mpirun", "-np", str(options.ranks), options.weft, "train", str(options.data), *more]
        command += [f"--{name}={value}" for name, value in flags.items()]
        command += ["--no-save", f"--save-dir={folder}", "--disable-validation", f"--metrics-file={metrics}"]
        command += ["--bf16"] if options.precision == "bf16" else []
        run(command, {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"})
        lines = [json.loads(line) for line in metrics.read_text().splitlines()]
    return Timing([line["seconds"] for line in lines if line["kind"] == "update"], lines[-1]["peak_bytes"])


def time_pytorch(options: argparse.Namespace, updates: int, allocator: dict[str, str]) -> Timing:
    command = [options.python, "-m", "torch.distributed.run", f"--nproc-per-node={options.ranks}"]
    command += ["--master-addr=127.0.0.1", str(HERE / "pytorch_peer.py"), str(options.data / "train.h5")]
    for name in ("layers", "width", "heads", "length", "batch_size"):
        command.append(f"--{name.replace('_', '-')}={getattr(options, name)}")
    command += [f"--updates={updates}", *(["--bf16"] if options.precision == "bf16" else [])]
    output = run(command, {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"} | allocator)
    return Timing(**json.loads(output.splitlines()[-1]))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder of token files, made with --bpe gpt2")
    parser.add_argument("--python", help="a Python that has PyTorch and h5py; without it only Weft is timed")
    parser.add_argument("--weft", default=str(HERE.parent.parent / "build/bin/weft"), help="the program")
    parser.add_argument("--precision", choices=("bf16", "fp32"), default="bf16", help="of both trainers")
    parser.add_argument("--reproducible", action="store_true", help="time Weft with that flag too")
    parser.add_argument("--plain-allocator", action="store_true", help="leave out PyTorch's allocator settings")
    sizes = {"ranks": 2, "layers": 12, "width": 768, "heads": 12, "length": 1024, "batch-size": 1}
    for name, default in (sizes | {"updates": 5, "rounds": 3}).items():
        parser.add_argument(f"--{name}", type=int, default=default, help=" ")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    contenders: dict[str, Callable[[], Timing]] = {"Weft": lambda: time_weft(options, [])}
    if options.reproducible:
        contenders["Weft --reproducible"] = lambda: time_weft(options, ["--reproducible"])
    allocator = {} if options.plain_allocator else FAST_ALLOCATOR
    if options.python:
        contenders["PyTorch FSDP2"] = lambda: time_pytorch(options, options.updates, allocator)

    tokens = options.ranks * options.batch_size * options.length
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    peaks: dict[str, int] = {}
    for _ in range(options.rounds):
        for name, contender in contenders.items():
            timing = contender()
            rates[name] += [tokens / seconds for seconds in timing.seconds[1:] or timing.seconds]
            peaks[name] = timing.peak_bytes
            print(f"{name}: {', '.join(f'{seconds:.2f}' for seconds in timing.seconds)} s", file=sys.stderr)
    if options.python and allocator:
        peaks["PyTorch FSDP2"] = time_pytorch(options, 2, {}).peak_bytes

    print(f"{'':22}{'tokens/s':>10}{'least':>9}{'most':>9}{'Weft is':>9}{'GB a rank':>11}{'Weft has':>10}")
    for name, values in rates.items():
        median = statistics.median(values)
        print(
            f"{name:22}{median:10.1f}{min(values):9.1f}{max(values):9.1f}"
            f"{statistics.median(rates['Weft']) / median:8.2f}x{peaks[name] / 1e9:11.2f}"
            f"{peaks['Weft'] / peaks[name]:9.2f}x"
        )


if __name__ == "__main__":
    main()
