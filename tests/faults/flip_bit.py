#!/usr/bin/env python3
"""Flips one bit in the state of a training rank of `weft`, as bad memory would.

The process must be one that you may trace, and must have begun to train. Its state may be on the CPU or on the emulated
GPU. The program has no switch for this: its memory is searched for the entry that describes the array.
"""

import argparse
import os
import random
import re
import signal
import struct
import sys
import time
from collections.abc import Iterator
from pathlib import Path

ARRAYS = ["weights", "first moment", "second moment", "working weights", "frozen weights"]
ELEMENT_BYTES = {0: 4, 1: 2, 2: 2}  # by DType
LARGEST_HEAP = 1 << 30


def heaps(pid: int) -> Iterator[tuple[int, int]]:
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        span, mode, *rest = line.split()
        begin, end = (int(address, 16) for address in span.split("-"))
        if mode == "rw-p" and rest[3:] in ([], ["[heap]"]) and end - begin <= LARGEST_HEAP:
            yield begin, end


def find_array(pid: int, memory: int, name: str) -> tuple[int, int]:
    """Returns its address and its bytes. A short std::string points into itself, and this one has a Tensor after it."""
    pattern = re.escape(struct.pack("Q", len(name)) + name.encode() + b"\0")
    for begin, end in heaps(pid):
        heap = os.pread(memory, end - begin, begin)
        for match in re.finditer(pattern, heap[:-72]):
            at = match.start() - 8
            text, data, dtype, rows, cols, stride = struct.unpack_from("Q24xQi4xqqq", heap, at)
            if text == begin + at + 16 and dtype in ELEMENT_BYTES and rows == 1 and cols == stride > 0:
                return data, cols * ELEMENT_BYTES[dtype]
    sys.exit(f"process {pid} has no {name}. Is it a rank of `weft train` that has begun to train?")


def is_stopped(pid: int) -> bool:
    return all(path.read_text().rpartition(") ")[2][0] in "TZ" for path in Path(f"/proc/{pid}/task").glob("*/stat"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pid", type=int)
    parser.add_argument("--array", choices=ARRAYS, default="weights")
    parser.add_argument("--seed", type=int, default=1, help="chooses the bit")
    options = parser.parse_args()
    memory = os.open(f"/proc/{options.pid}/mem", os.O_RDWR)
    os.kill(options.pid, signal.SIGSTOP)
    try:
        while not is_stopped(options.pid):
            time.sleep(0.001)
        address, size = find_array(options.pid, memory, options.array)
        byte, bit = divmod(random.Random(options.seed).randrange(8 * size), 8)
        os.pwrite(memory, bytes([os.pread(memory, 1, address + byte)[0] ^ 1 << bit]), address + byte)
    finally:
        os.kill(options.pid, signal.SIGCONT)
    print(f"flipped bit {bit} of byte {byte} of the {options.array}")


if __name__ == "__main__":
    main()
