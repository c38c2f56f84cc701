#!/usr/bin/env python3
"""Whether input/experts-small.deck keeps all its experts in use, and beats the dense model of the same active size.

The dense model is a Qwen3 whose MLP is as wide as a token's experts together. All else is the deck's: the same tokens
of WikiText-2, none of them twice, and the same schedule. Each run has one core. The decks and metrics stay in FOLDER.
The exit code is 1 if the mixture has the higher validation loss, or an expert had under a tenth of an even share in the
last updates.
"""

import argparse
import json
import math
import sys
from typing import Any

from recipe import Deck, Run, Study, add_study_arguments, print_table, side_by_side, without


def dense_twin(deck: Deck) -> Deck:
    width = int(deck["active-experts"]) * int(deck["decoder-ffn-embed-dim"])
    sizes = {"arch": "qwen3", "decoder-ffn-embed-dim": str(width)}
    return without(deck, "experts", "active-experts", "balance-loss", "balance-over") | sizes


def last_load(run: Run) -> Any:  # noqa: ANN401
    return [line for line in map(json.loads, run.metrics.read_text().splitlines()) if line["kind"] == "experts"][-1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_study_arguments(parser, "experts-small.deck")
    parser.add_argument("--seed", default="1", help="default: 1")
    options = parser.parse_args()
    study = Study(options)
    deck = study.deck | {"seed": options.seed}
    mixture, dense = side_by_side(study.run, [deck, dense_twin(deck)])

    runs = {f"{deck['experts']} experts, {deck['active-experts']} active": mixture, "dense": dense}
    print_table(
        ["model", "parameters", "validation loss, nats", "perplexity", "seconds"],
        (
            [name, f"{run.parameters:,}", f"{run.nats:.3f}", f"{math.exp(run.nats):.1f}", f"{run.seconds:.0f}"]
            for name, run in runs.items()
        ),
    )
    load = last_load(mixture)
    shares = [tokens / sum(block) for block in load["tokens"] for tokens in block]
    print(
        f"\nIn the last {load['updates']} updates the least used expert had {min(shares):.1%} of its block's work, and "
        f"the most used {max(shares):.1%}. An even share is {1 / int(deck['experts']):.1%}."
    )
    met = mixture.nats < dense.nats and min(shares) > 0.1 / int(deck["experts"])
    print(f"The target, a lower loss with every expert in use, is {'met' if met else 'missed'}.")
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
