"""Writes the Parquet files beside it, for parquet_test.cpp, which makes the same text by itself. It needs pyarrow."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq


def text(row: int) -> str | None:
    if row % 10 == 3:
        return None
    return "" if row == 50 else f'Ferry {row} to "Åbo"\t東京\\\r\n\0\x1f ' + "and back " * (row % 7 * 1500)


def write(name: str, columns: dict[str, Any], **options: object) -> None:
    options = {"compression": "zstd", "row_group_size": 30, "write_statistics": False, **options}
    pq.write_table(pa.table(columns), Path(__file__).with_name(name + ".parquet"), **options)


def main() -> None:
    texts = [text(row) for row in range(100)]
    meta = [{"id": row, "text": "no"} for row in range(100)]
    write("texts", {"meta": meta, "text": texts, "id": range(100)}, use_dictionary=False, write_page_checksum=True)
    few = texts[:4]
    kinds = {
        "large": pa.array(few, pa.large_string()),
        "view": pa.array(few, pa.string_view()),
        "dictionary": pa.array(few).dictionary_encode(),
        "binary": pa.array(few, pa.binary()),
    }
    write("kinds", kinds, compression={"large": "zstd", "view": "gzip", "dictionary": "snappy", "binary": "brotli"})
    latin = pa.array([None, *[b"tea"] * 75, b"caf\xe9", b"tea"]).view(pa.string())
    write("latin", {"text": latin}, data_page_version="2.0")
    same = pa.DictionaryArray.from_arrays([0] * 200_000, ["ab " * 100_000])
    write("bomb", {"text": same}, row_group_size=len(same))

    call = {"function": {"name": "fare", "arguments": {"euros": 2.0, "seats": 3, "back": True}}}
    messages = [
        [{"role": "user", "content": 'we "go"\n'}, {"role": "assistant", "content": "now"}],
        None,
        [{"role": "user", "content": "fare"}, {"role": "assistant", "content": None, "tool_calls": [call]}],
    ]
    write("chat", {"id": [1, 2, 3], "messages": messages, "system": ["be brief", None, None]}, row_group_size=2)
    write("unknown_role", {"messages": [*messages, [{"role": "cook", "content": "soup"}]]}, row_group_size=2)


main()
