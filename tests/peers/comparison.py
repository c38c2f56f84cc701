"""What the comparisons with peers share: running Weft, and reporting each check."""

import argparse
import json
import math
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SHARED = Path(os.environ.get("WEFT_SHARED_DIR", ROOT.parent / "shared"))
# Any user, more ranks than cores, and no traffic beyond this host.
MPI_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_ess_singleton_isolated": "1",
}


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--weft", type=Path, default=ROOT / "build/bin/weft")
    return parser


class Comparison:
    def __init__(self, weft: Path, folder: Path) -> None:
        self.program = weft.resolve()
        self.folder = folder
        self.failures = 0

    def run(self, *words: object, text: str = "") -> str:
        command = [str(word) for word in words]
        done = subprocess.run(
            command, cwd=self.folder, env=os.environ | MPI_SETTINGS, input=text.encode(), capture_output=True
        )
        if done.returncode != 0:
            raise SystemExit(f"{' '.join(command)} failed:\n{(done.stdout + done.stderr).decode(errors='replace')}")
        return done.stdout.decode(errors="replace")

    def weft(self, *words: object, text: str = "") -> str:
        return self.run(self.program, *words, text=text)

    def train_on_2x2(self, *words: object) -> None:
        self.run("mpirun", "-np", 4, self.program, "train", *words, "--shard-size=2", "--cpu", "--no-epoch-checkpoints")

    def nats(self, *words: object) -> float:
        """The loss for each token that `weft eval` gives, with no label smoothing."""
        self.weft("eval", *words, "--cpu", "--metrics-file", "eval.jsonl")
        return float(json.loads((self.folder / "eval.jsonl").read_text().splitlines()[-1])["nll_loss"]) * math.log(2)

    def check(self, passed: bool, what: str) -> None:
        print("ok  " if passed else "FAIL", what, flush=True)
        self.failures += not passed

    def check_loss(self, ours: float, theirs: float, what: str) -> None:
        gap = abs(ours - theirs) / theirs
        self.check(gap < 1e-4, f"{what}: {ours:.6f} nats in Weft, {theirs:.6f} in the peer, {gap:.1e} apart")
