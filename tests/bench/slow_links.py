#!/usr/bin/env python3
"""Measures training between two test hosts of one core each, on links of limited rate. Needs root and two cores.

  link     the all-reduce alone, against what iperf3 gets from the link
  formats  each --wire-format
  local    --local-updates
  hybrid   a replica on each host against one model sharded over both, with two ranks to a host
  pytorch  DistributedDataParallel over Gloo

The model is GPT-2 in fp32, by default 6 x 384 with 8,192 words, at 4,096 tokens for each host and update. The link's
rate changes between the updates of one job, so each figure stands against the same job with the link unlimited.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
HOSTS = str(HERE.parent / "cluster/hosts.sh")
MPIRUN = str(HERE.parent / "cluster/run.sh")
CORES = dict(zip("ab", sorted(os.sched_getaffinity(0)), strict=False))
VOCABULARY = 8192
LENGTH = 256


@dataclass
class Update:
    rate: str
    seconds: float
    waiting: float  # seconds of those in which host a waited for the all-reduce; 0 for PyTorch
    link_bytes: int  # both ways, by the interface's counters


def run(*command: str) -> str:
    result = subprocess.run(command, check=False, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if result.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def link_bytes() -> int:
    return sum(map(int, run(HOSTS, "bytes", "a").split()))


def on_both_hosts(program: list[str], ranks: int = 1) -> list[str]:
    parts = [
        ["-np", str(ranks), "--host", f"{host}:{ranks}", "taskset", "-c", str(core), *program]
        for host, core in CORES.items()
    ]
    return [MPIRUN, *parts[0], ":", *parts[1]]


class Bench:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options = options
        self.folder = folder
        self.metrics = folder / "metrics.jsonl"
        words = [f"w{index}" for index in range(VOCABULARY - 4)] * 128  # four ids are special
        random.Random(1).shuffle(words)
        (folder / "text").write_text(" ".join(words) + "\n")
        run(str(options.build / "bin/weft"), "prep", f"--trainpref={folder}/text", f"--destdir={folder}/data")

    def logged_seconds(self) -> list[tuple[float, float]]:
        lines = [json.loads(line) for line in self.metrics.read_text().split("\n")[:-1]]
        updates = [line for line in lines if line["kind"] == "update"]
        return [(line["seconds"], line.get("phases", {}).get("all-reduce", 0)) for line in updates]

    def follow(self, commands: list[list[str]], rates: list[str]) -> list[Update]:
        """Runs a job, and sets the link's rate as each update begins."""
        self.metrics.write_text("")
        updates: list[Update] = []
        counts = [link_bytes()]
        with (self.folder / "log").open("w+") as log:
            jobs = [subprocess.Popen(line, stdin=subprocess.DEVNULL, stdout=log, stderr=log) for line in commands]
            for index, rate in enumerate(rates):
                if index == 0 or rate != rates[index - 1]:
                    run(HOSTS, "rate", rate)
                while len(self.logged_seconds()) <= index:
                    if any(job.poll() for job in jobs):
                        sys.exit(f"the job failed:\n{Path(log.name).read_text()}")
                    time.sleep(0.05)
                counts.append(link_bytes())
                updates.append(Update(rate, *self.logged_seconds()[index], counts[-1] - counts[-2]))
            run(HOSTS, "rate", "off")
            for job in jobs:
                job.wait()
        return updates

    def weft(self, flags: str, rates: list[str], ranks: int = 1, rounds: int = 1) -> list[Update]:
        options = self.options
        program = [str(options.build / "bin/weft"), "train", str(self.folder / "data"), *flags.split()]
        program += f"""--arch gpt2 --decoder-layers {options.layers} --decoder-embed-dim {options.width}
            --decoder-attention-heads {options.width // 64} --max-target-positions {LENGTH} --tokens-per-sample {LENGTH}
            --batch-size {options.batch_size // ranks // rounds} --update-freq {rounds} --max-update {len(rates)}
            --dropout 0 --attention-dropout 0 --lr 1e-4 --clip-norm 1 --device cpu --threads 1 --no-save""".split()
        program += [f"--save-dir={self.folder}", f"--metrics-file={self.metrics}"]
        return self.follow([on_both_hosts(program, ranks)], rates)

    def report(self, name: str, updates: list[Update]) -> None:
        rates = dict.fromkeys(update.rate for update in updates)
        by_rate = {rate: [update for update in updates if update.rate == rate] for rate in rates}
        unlimited = statistics.mean(update.seconds for update in by_rate["off"])
        for rate, some in by_rate.items():
            seconds = statistics.mean(update.seconds for update in some)
            megabytes = statistics.mean(update.link_bytes for update in some) / 1e6
            print(
                f"{name:40}{rate:>8}{2 * self.options.batch_size * LENGTH / seconds:8.0f} tokens/s"
                f"{100 * unlimited / seconds:7.1f}%{megabytes:8.1f} MB an update"
                f"{100 * statistics.mean(update.waiting for update in some) / seconds:6.1f}% waiting"
                f"  ({' '.join(f'{update.seconds:.2f}' for update in some)} s)",
                flush=True,
            )

    def ladder(self, rates: list[str]) -> list[str]:
        """One update that is not counted, and then no limit and these rates in turn."""
        return ["off", *["off", *rates] * int(self.options.rounds)]

    def link(self) -> None:
        width, layers = self.options.width, self.options.layers
        units = [12 * width**2 + 13 * width] * layers + [(VOCABULARY + LENGTH + 2) * width]
        for rate, rounds, sizes in (("1gbit", 5, units), ("100mbit", 2, units[-2:])):
            run(HOSTS, "rate", rate)
            server = [HOSTS, "on", "b", "iperf3", "--server", "--one-off", "--forceflush"]
            with subprocess.Popen(server, stdout=subprocess.PIPE) as listener:
                assert listener.stdout is not None
                listener.stdout.readline()
                result = json.loads(run(HOSTS, "on", "a", "iperf3", "--client", "b", "--time", "3", "--json"))
            measured = result["end"]["sum_received"]["bits_per_second"] / 1e6
            program = [str(self.options.build / "tests/bin/all_reduce_bench"), str(rounds), *map(str, sizes)]
            lines = [json.loads(line) for line in run(*on_both_hosts(program)).splitlines() if line[:1] == "{"]
            seconds = statistics.median(line["seconds"] for line in lines)
            reached = 8 * lines[0]["bytes_each_way"] / seconds / 1e6
            print(
                f"{rate}: iperf3 {measured:.1f} Mbit/s one way; all-reduce {reached:.1f} Mbit/s each way"
                f" ({100 * reached / measured:.1f}%); wait {1000 * seconds:.0f} ms alone,"
                f" {1000 * statistics.median(line['seconds_after_compute'] for line in lines):.1f} ms behind compute"
            )

    def formats(self) -> None:
        for name in self.options.formats.split(","):
            self.report(
                f"--wire-format {name}", self.weft(f"--wire-format {name}", self.ladder(self.options.rates))[1:]
            )

    def local(self) -> None:
        period = self.options.period | 1  # odd, so that the rates can alternate and each still meets one merge
        flags = f"--wire-format int8 --local-updates {period}"
        updates = self.weft(f"{flags} --local-updates-after 0", ["off", "100mbit"] * period)
        # The job's first update is slow. Leaving out the first at both rates makes a merge weigh a little too much.
        self.report(flags, updates[2:])

    def hybrid(self) -> None:
        for size in ("node", "world"):
            updates = self.weft(f"--shard-size {size}", self.ladder(["1gbit"]), ranks=2, rounds=4)
            self.report(f"--shard-size {size} --update-freq 4", updates[1:])

    def pytorch(self) -> None:
        options = self.options
        rates = self.ladder(options.rates)
        settings = ["WORLD_SIZE=2", "MASTER_ADDR=a", "MASTER_PORT=29500", "GLOO_SOCKET_IFNAME=eth0"]
        settings += ["OMP_NUM_THREADS=1", "MALLOC_MMAP_MAX_=0", "MALLOC_TRIM_THRESHOLD_=16000000000"]
        peer = [options.python, str(HERE / "pytorch_peer.py"), str(self.folder / "data/train.h5")]
        peer += f"""--ddp --layers {options.layers} --width {options.width} --heads {options.width // 64}
            --length {LENGTH} --batch-size {options.batch_size} --updates {len(rates)}""".split()
        peer.append(f"--metrics-file={self.metrics}")
        commands = [
            [HOSTS, "on", host, "env", f"RANK={rank}", *settings, "taskset", "-c", str(core), *peer]
            for rank, (host, core) in enumerate(CORES.items())
        ]
        self.report("PyTorch DDP", self.follow(commands, rates)[1:])


def main() -> None:
    cases: dict[str, Callable[[Bench], None]] = {
        case.__name__: case for case in (Bench.link, Bench.formats, Bench.local, Bench.hybrid, Bench.pytorch)
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="+", choices=cases)
    parser.add_argument("--build", type=lambda text: Path(text).resolve(), default=HERE.parent.parent / "build")
    parser.add_argument("--python", default=sys.executable, help="one that has PyTorch and h5py")
    parser.add_argument("--formats", default="fp32,bf16,int8")
    parser.add_argument("--rates", nargs="+", default=["1gbit", "100mbit"], help="for formats and pytorch")
    parser.add_argument("--rounds", type=int, default=3, help="updates at each rate")
    parser.add_argument("--period", type=int, default=15, help="of --local-updates; made odd")
    for name, default in {"layers": 6, "width": 384, "batch-size": 16}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    if len(CORES) < 2:
        sys.exit("each host needs a core of its own, and this process has only one.")

    os.environ.setdefault("WEFT_CLUSTER", f"bench{os.getpid()}")
    run(HOSTS, "up")
    try:
        with tempfile.TemporaryDirectory() as folder:
            bench = Bench(options, Path(folder))
            for case in options.cases:
                cases[case](bench)
    finally:
        run(HOSTS, "down")


if __name__ == "__main__":
    main()
