"""Puts the weights from `weft export --format fairseq` into a fairseq checkpoint of the same arch."""

import argparse
import json
from pathlib import Path

import torch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("checkpoint", "safetensors"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    state, raw = torch.load(options.checkpoint), options.safetensors.read_bytes()
    start = 8 + int.from_bytes(raw[:8], "little")
    for name, entry in json.loads(raw[8:start]).items():
        if name.endswith((".weight", ".bias")):
            first, end = entry["data_offsets"]
            values = torch.frombuffer(bytearray(raw[start + first : start + end]), dtype=torch.float32)
            state["model"][name] = values.view(entry["shape"])
    torch.save(state, options.checkpoint)


if __name__ == "__main__":
    main()
