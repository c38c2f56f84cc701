"""Prints the seconds that tiktoken takes to give GPT-2's ids for a text that is already in memory."""

import argparse
import os
import time
from pathlib import Path

import tiktoken
from tiktoken.load import data_gym_to_mergeable_bpe_ranks
from tiktoken_ext.openai_public import ENDOFTEXT, r50k_pat_str

PIECE = 1 << 20  # characters


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("text", "encoder_json", "vocab_bpe"):
        parser.add_argument(name)
    options = parser.parse_args()
    os.environ["TIKTOKEN_CACHE_DIR"] = ""  # or it copies the two files there
    ranks = data_gym_to_mergeable_bpe_ranks(options.vocab_bpe, options.encoder_json)
    specials = {ENDOFTEXT: len(ranks)}  # with none, its search for them matches everywhere and is slow
    encoding = tiktoken.Encoding("gpt2", pat_str=r50k_pat_str, mergeable_ranks=ranks, special_tokens=specials)
    encoding.encode_to_numpy("The first call imports NumPy.")
    text = Path(options.text).read_text(encoding="utf-8")

    began = time.perf_counter()
    for first in range(0, len(text), PIECE):
        encoding.encode_to_numpy(text[first : first + PIECE], disallowed_special=())
    print("seconds:", time.perf_counter() - began)


if __name__ == "__main__":
    main()
