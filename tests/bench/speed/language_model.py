"""Trains on real tokens with Adam and clipping: GPT-2 and SmolLM2 in Weft and in PyTorch, and others in Weft."""

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from . import corpora
from .contender import Contender, Peer
from .process import Command
from .results import Sample
from .rounds import announced
from .settings import BENCH, ROOT, Settings
from .weft import precision_flags, train, weft_command

WEFT_WARM_UP = 1
# In PyTorch's second update the heap still grows past Adam's new moments, and DDP rebuilds its buckets.
TORCH_WARM_UP = 2
TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
LAYOUTS = {"one process": [], "DDP": ["--ddp"], "FSDP2": []}


@dataclass(frozen=True)
class Model:
    name: str
    data: Callable[[Settings], Path]
    layers: int
    width: int
    length: int
    batch_size: int  # of each of two ranks
    updates: int  # timed in each run
    arch: str = "gpt2"
    shape: str = ""  # flags for the sizes that do not follow from the width
    llama: str = ""  # the same for transformers, as JSON

    @property
    def heads(self) -> int:
        return self.width // 64

    def sized(self, settings: Settings) -> "Model":
        model = replace(self, updates=settings.updates or self.updates)
        return (
            replace(model, layers=1, width=192 if self.llama else 64, length=self.length // 16)
            if settings.tiny
            else model
        )


GPT2 = Model("GPT-2 124M", corpora.gpt2_tokens, layers=12, width=768, length=1024, batch_size=1, updates=2)
SMALL = Model("6 x 384", corpora.word_tokens, layers=6, width=384, length=256, batch_size=8, updates=3)
SMOLLM2 = Model(
    "SmolLM2-135M",
    corpora.padded_word_tokens,
    layers=30,
    width=576,
    length=1024,
    batch_size=1,
    updates=2,
    arch="llama",
    shape="--decoder-kv-heads=3 --decoder-ffn-embed-dim=1536 --share-decoder-input-output-embed",
    llama=json.dumps({"num_key_value_heads": 3, "intermediate_size": 1536, "tie_word_embeddings": True}),
)


def six_layers(name: str, arch: str, width: int, heads: int, kv_heads: int, head_dim: int, mlp_width: int) -> Model:
    """Six make up Gemma 3's pattern of windows. The vocabulary is small, so that the layers decide the speed."""
    shape = f"""--decoder-attention-heads={heads} --decoder-kv-heads={kv_heads} --decoder-head-dim={head_dim}
        --decoder-ffn-embed-dim={mlp_width}"""
    return Model(name, corpora.word_tokens, 6, width, length=1024, batch_size=1, updates=2, arch=arch, shape=shape)


LLAMA = six_layers("a Llama of Qwen3 0.6B's sizes", "llama", 1024, 16, 8, 128, 3072)
QWEN3 = six_layers("six layers of Qwen3 0.6B", "qwen3", 1024, 16, 8, 128, 3072)
GEMMA3 = six_layers("six layers of Gemma 3 1B", "gemma3", 1152, 4, 1, 256, 6912)


@dataclass(frozen=True)
class WeftModel(Contender):
    model: Model
    precision: str
    ranks: int = 2
    threads: int = 1
    flags: tuple[str, ...] = ()

    def label(self) -> str:
        layout = f"{self.ranks} rank{'s' * (self.ranks > 1)} of {self.threads} thread{'s' * (self.threads > 1)}"
        arch = "" if self.model.arch == "gpt2" else f" {self.model.arch},"
        return " ".join([f"Weft,{arch} {self.precision}, {layout}", *self.flags])

    def command(self) -> Command:
        model = self.model
        shape = model.shape
        if "--decoder-attention-heads" not in shape:
            shape += f" --decoder-attention-heads={model.heads}"
        flags = f"""--arch={model.arch} --decoder-layers={model.layers} --decoder-embed-dim={model.width}
            {shape} --max-target-positions={model.length}
            --tokens-per-sample={model.length} --batch-size={model.batch_size} --shard-size=world
            --dropout=0 --attention-dropout=0 --lr=1e-4 --weight-decay=0.01 --clip-norm=1""".split()
        start = weft_command(self.settings, "train", self.ranks, self.threads)
        return [*start, model.data(self.settings), *flags, *precision_flags(self.precision), *self.flags]

    def run(self) -> Sample:
        training = train(self.settings, self.command(), WEFT_WARM_UP + self.model.updates)
        rates = [tokens / seconds for tokens, seconds in training.updates[WEFT_WARM_UP:]]
        return Sample(rates, training.process.peak_bytes, self.ranks, training.limit())


@dataclass(frozen=True)
class TorchModel(Peer):
    flag = package = "torch"
    model: Model
    precision: str
    layout: str
    compiled: bool = False

    def label(self) -> str:
        return f"PyTorch {self.version()}, {self.precision}, {self.layout}{', compiled' * self.compiled}"

    def repeats(self) -> bool:
        return self.fast_allocator

    def run(self) -> Sample:
        model = self.model
        ranks = 1 if self.layout == "one process" else 2
        # Memory is at its peak in the second update, the first that begins with Adam's moments.
        updates = TORCH_WARM_UP + model.updates if self.fast_allocator else 2
        launcher = TORCHRUN if ranks > 1 else []
        flags = f"""--layers={model.layers} --width={model.width} --heads={model.heads} --length={model.length}
            --batch-size={2 * model.batch_size // ranks} --updates={updates}""".split()
        flags += [*precision_flags(self.precision), *LAYOUTS[self.layout], *["--compile"] * self.compiled]
        flags += [f"--llama={model.llama}"] * bool(model.llama)
        script = [BENCH / "pytorch_peer.py", model.data(self.settings) / "train.h5"]
        process = self.launch([self.program("python"), *launcher, *script, *flags], threads=2 // ranks)
        seconds = json.loads(process.last(r"seconds: (\[.*\])"))[TORCH_WARM_UP:]
        return Sample([2 * model.batch_size * model.length / each for each in seconds], process.peak_bytes, ranks)


@functools.cache
def fastest_torch(settings: Settings, model: Model, precision: str) -> tuple[TorchModel, str]:
    """The configuration that wins a trial of one timed update each, and a note on the trial."""
    entrants = [
        TorchModel(settings, model, precision, layout, compiled, fast_allocator=True)
        for compiled in ((False, True) if settings.compile else (False,))
        for layout in LAYOUTS
    ]
    if entrants[0].missing():
        return entrants[0], ""
    rates = {each: announced(replace(each, model=replace(model, updates=1))).values[0] for each in entrants}
    figures = "; ".join(f"{each.layout}{', compiled' * each.compiled} {rate:,.0f}" for each, rate in rates.items())
    return max(rates, key=rates.__getitem__), f"PyTorch's trial on {model.name} in {precision}, tokens/s: {figures}."


@dataclass(frozen=True)
class FirstUpdate(Contender):
    """The seconds from calling mpirun to the log line of the quickstart model's first update."""

    def label(self) -> str:
        return "Weft, start-up"

    def run(self) -> Sample:
        command = [*weft_command(self.settings, "train"), corpora.byte_tokens(self.settings)]
        process = train(self.settings, [*command, "--input", ROOT / "input/quickstart.deck"], 1).process
        logged, _ = process.progress()[0]
        return Sample([logged - process.began], process.peak_bytes, 2)
