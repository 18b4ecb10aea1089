"""Parquet, streamed through DuckDB, which also turns dates, decimals and structs into JSON's types."""

import glob
import json
from collections.abc import Iterator
from typing import Any

from harness.tables.source import Source

_BATCH_ROWS = 2048
_QUERY = "SELECT to_json(__row__) FROM read_parquet(?, hive_partitioning = false) AS __row__"


def read_parquet(source: Source) -> Iterator[tuple[dict[str, Any], int]]:
    import duckdb

    with source.open():  # A missing file gets the same message in every format.
        pattern = glob.escape(str(source.path.resolve()))
    # NaN is how data frames write an absent value.
    decode = json.JSONDecoder(parse_constant=lambda _: None).raw_decode
    number = 0
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1}) as connection:
            connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            result = connection.execute(_QUERY, [pattern])
            while batch := result.fetchmany(_BATCH_ROWS):
                for (text,) in batch:
                    number += 1
                    yield decode(text)[0], number
    except duckdb.Error as error:
        cause = str(error).partition("\n")[0]
        raise source.error(number + 1 if number else None, f"not a readable Parquet file: {cause}") from error
