"""The payloads of NVTX events, as text: that is exact for integers, floats and structures alike."""

import numpy as np
import pyarrow as pa

from gpuledger.columns.table import Column
from gpuledger.trace.sqlite.database import Database

# SQLite's integers are signed, and its plain conversion of a float drops digits.
_AS_TEXT = {
    "uint64Value": "CASE WHEN uint64Value IS NOT NULL THEN printf('%llu', uint64Value) END",
    **{name: name for name in ("int64Value", "uint32Value", "int32Value")},
    **{name: f"NULLIF(quote({name}), 'NULL')" for name in ("doubleValue", "floatValue")},
    "jsonText": "jsonText",
    "jsonTextId": "(SELECT value FROM StringIds WHERE id = jsonTextId)",
    "binaryData": "hex(binaryData)",
}


def read_payloads(database: Database, table: str) -> Column | None:
    """One for each row of the table, empty where it has none. None if no row has one."""
    choices = [text for name, text in _AS_TEXT.items() if database.has(table, name)]
    if not (database.has("StringIds") and database.has_values(table, *_AS_TEXT)):
        return None
    query = f"SELECT CAST(COALESCE({', '.join(choices)}, '') AS BLOB) FROM {table}"
    chunks = [batch.column(0) for batch in database.batches(query) if len(batch)]
    if not chunks:
        return None
    encoded = pa.chunked_array(chunks).dictionary_encode().combine_chunks()
    texts = np.array([blob.decode(errors="replace") for blob in encoded.dictionary.to_pylist()], object)
    return texts[encoded.indices.to_numpy()] if any(texts) else None
