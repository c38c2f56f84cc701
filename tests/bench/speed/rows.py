"""What is compared with what, and the targets."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from .costs import WeftProfile
from .health import HealthCost
from .language_model import (
    GEMMA3,
    GPT2,
    LLAMA,
    QWEN3,
    SMALL,
    SMOLLM2,
    FirstUpdate,
    Model,
    TorchModel,
    WeftModel,
    fastest_torch,
)
from .prep import FairseqPreprocess, Tiktoken, WeftPrep
from .results import Target
from .rounds import MEMORY, PEAK, Comparison
from .settings import Settings
from .translation import (
    FairseqBleu,
    FairseqDecoding,
    FairseqTraining,
    WeftBleu,
    WeftDecoding,
    WeftTraining,
    WeftWaiting,
)

SPEED = "tokens/s"
NO_BF16 = (
    "This processor has no bf16 instructions, and PyTorch's bf16 is then far slower than its fp32. So Weft's bf16 "
    "stands against PyTorch's fp32."
)


def torch_precision(settings: Settings, ours: str) -> tuple[str, str]:
    """That in which PyTorch meets Weft, and a note if the two differ."""
    return ("fp32", NO_BF16) if ours == "bf16" and not settings.torch_bf16 else (ours, "")


def against_fsdp2(settings: Settings) -> list[Comparison]:
    model = GPT2.sized(settings)
    precision, note = torch_precision(settings, "bf16")
    ours = WeftModel(settings, model, "bf16")
    theirs = TorchModel(settings, model, precision, "FSDP2", fast_allocator=True)
    return [Comparison(f"{model.name}, bf16, sharded", SPEED, ours, theirs, Target(2), note)]


def against_fastest(model: Model, precision: str, target: float, settings: Settings) -> list[Comparison]:
    model = model.sized(settings)
    their_precision, note = torch_precision(settings, precision)
    theirs, trial = fastest_torch(settings, model, their_precision)
    ours = WeftModel(settings, model, precision)
    work = f"{model.name}, {precision}, against the fastest"
    return [Comparison(work, SPEED, ours, theirs, Target(target), f"{note}\n{trial}")]


def against_peak(model: Model, settings: Settings) -> list[Comparison]:
    return [
        Comparison(f"{model.name}, fp32", PEAK, WeftModel(settings, model.sized(settings), "fp32"), target=Target(86))
    ]


def memory(settings: Settings) -> list[Comparison]:
    [speed] = against_fsdp2(settings)
    plain = replace(speed, work=f"{GPT2.name}, bf16, memory of a rank", unit=MEMORY, target=Target(0.75, at_most=True))
    if settings.torch_bf16:
        return [plain]
    short = TorchModel(settings, replace(GPT2.sized(settings), length=32), "bf16", "FSDP2")
    note = "FSDP2 needs less memory in bf16 than in fp32. Its peak on only 32 tokens a rank is a lower bound for that."
    return [plain, replace(plain, work="the same, against a lower bound", theirs=short, note=note)]


def matmuls(settings: Settings) -> list[Comparison]:
    ours = WeftProfile(settings, GPT2.sized(settings), "bf16")
    return [Comparison(f"{GPT2.name}, bf16, time in matmuls and attention", "%", ours, target=Target(80))]


def reproducible(settings: Settings) -> list[Comparison]:
    plain = WeftModel(settings, GPT2.sized(settings), "bf16")
    return [Comparison(f"{GPT2.name}, `--reproducible`", SPEED, replace(plain, flags=("--reproducible",)), plain)]


def health(settings: Settings) -> list[Comparison]:
    ours = HealthCost(settings, GPT2.sized(settings), "bf16")
    return [Comparison(f"{GPT2.name}, bf16, guards and audits", "%", ours, target=Target(1, at_most=True))]


def two_ranks(model: Model, settings: Settings) -> list[Comparison]:
    two = WeftModel(settings, model.sized(settings), "bf16")
    return [Comparison(f"{model.name}, two ranks, twice the work", SPEED, two, replace(two, ranks=1), Target(1.85))]


def two_threads(model: Model, settings: Settings) -> list[Comparison]:
    one = WeftModel(settings, model.sized(settings), "bf16", ranks=1)
    return [Comparison(f"{model.name}, one rank of two threads", SPEED, replace(one, threads=2), one, Target(1.8))]


def against_llama(model: Model, settings: Settings) -> list[Comparison]:
    ours, llama = (WeftModel(settings, each.sized(settings), "bf16") for each in (model, LLAMA))
    target = Target(5, at_most=True, in_points=True)
    return [Comparison(f"{model.name}, against {LLAMA.name}", SPEED, ours, llama, target)]


def multi30k(precision: str, target: float, settings: Settings) -> list[Comparison]:
    ours, theirs = WeftTraining(settings, precision), FairseqTraining(settings, fast_allocator=True)
    return [Comparison(f"Multi30k, {precision}", SPEED, ours, theirs, Target(target))]


def waiting(settings: Settings) -> list[Comparison]:
    work = "Multi30k, fp32, a rank's wait for the other"
    return [Comparison(work, "%", WeftWaiting(settings, "fp32"), target=Target(3, at_most=True))]


def bleu(precision: str, settings: Settings) -> list[Comparison]:
    ours, theirs = WeftBleu(settings, precision), FairseqBleu(settings, fast_allocator=True)
    return [Comparison(f"Multi30k, {precision}, the whole recipe", "BLEU", ours, theirs)]


def decode(settings: Settings) -> list[Comparison]:
    ours = WeftDecoding(settings, "bf16")
    theirs = FairseqDecoding(settings, ours, fast_allocator=True)
    return [Comparison("Multi30k's test set, beam 5, the same weights", SPEED, ours, theirs)]


def prep_gpt2(settings: Settings) -> list[Comparison]:
    ours, theirs = WeftPrep(settings, gpt2=True), Tiktoken(settings)
    return [Comparison("`weft prep`, GPT-2 BPE, one core", "MB/s", ours, theirs, Target(2))]


def prep_words(settings: Settings) -> list[Comparison]:
    ours, theirs = WeftPrep(settings, gpt2=False), FairseqPreprocess(settings)
    return [Comparison("`weft prep`, words, one core", "MB/s", ours, theirs, Target(10))]


def startup(settings: Settings) -> list[Comparison]:
    work = "launch to the first update's end, quickstart deck"
    return [Comparison(work, "s", FirstUpdate(settings), target=Target(1.5, at_most=True))]


@dataclass
class Row:
    plan: Callable[[Settings], list[Comparison]]
    optional: bool = False


# A name's first word is its group. The rows of a group take their turns together, and share runs.
ROWS = {
    "gpt2-fsdp2": Row(against_fsdp2),
    "gpt2-fastest": Row(partial(against_fastest, GPT2, "bf16", 1.5)),
    "gpt2-memory": Row(memory),
    "gpt2-matmuls": Row(matmuls),
    "gpt2-fp32": Row(partial(against_fastest, GPT2, "fp32", 1.2)),
    "gpt2-peak": Row(partial(against_peak, GPT2)),
    "gpt2-ranks": Row(partial(two_ranks, GPT2), optional=True),
    "gpt2-threads": Row(partial(two_threads, GPT2), optional=True),
    "gpt2-reproducible": Row(reproducible, optional=True),
    "gpt2-health": Row(health, optional=True),
    "smollm2-fp32": Row(partial(against_fastest, SMOLLM2, "fp32", 1.2)),
    "smollm2-peak": Row(partial(against_peak, SMOLLM2)),
    "small-bf16": Row(partial(against_fastest, SMALL, "bf16", 1.75)),
    "small-fp32": Row(partial(against_fastest, SMALL, "fp32", 1.3)),
    "small-ranks": Row(partial(two_ranks, SMALL)),
    "small-threads": Row(partial(two_threads, SMALL)),
    "families-qwen3": Row(partial(against_llama, QWEN3)),
    "families-gemma3": Row(partial(against_llama, GEMMA3)),
    "multi30k-bf16": Row(partial(multi30k, "bf16", 4)),
    "multi30k-fp32": Row(partial(multi30k, "fp32", 2)),
    "multi30k-waiting": Row(waiting),
    "bleu-bf16": Row(partial(bleu, "bf16"), optional=True),
    "bleu-fp32": Row(partial(bleu, "fp32"), optional=True),
    "decode": Row(decode, optional=True),
    "prep-gpt2": Row(prep_gpt2),
    "prep-words": Row(prep_words),
    "startup": Row(startup),
}


def group_of(name: str) -> str:
    return name.partition("-")[0]


def default_rounds(group: str) -> int:
    return 9 if group == "startup" else 3
