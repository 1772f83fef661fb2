"""Which rows are identical, by hashes of 128 bits."""

import numpy as np
from xxhash import xxh3_128_digest

from chunkdist.loops.sparse_rows import SparseRows
from chunkdist.rows.records import Records
from chunkdist.rows.rows import Rows
from chunkdist.runtime.grid import spans
from chunkdist.runtime.progress import advance
from chunkdist.runtime.sizes import CACHE_CELLS


def row_hashes(rows: Rows) -> Records:
    """A "hash" of each row's values and keys."""
    hashes = list[bytes]()
    for span in spans(len(rows), max(1, 4 * CACHE_CELLS // rows.width)):
        values = rows[span].read_as_stored()
        if isinstance(values, SparseRows):
            ends = values.starts[1:-1]
            entries = np.c_[values.columns, values.values].astype(float)
            own = [xxh3_128_digest(each.tobytes()) for each in np.split(entries, ends)]
        else:
            own = [*map(xxh3_128_digest, np.ascontiguousarray(values))]
        for words in rows[span].read_keys().values():
            own = [xxh3_128_digest(before + key.tobytes()) for before, key in zip(own, words)]
        hashes += own
        advance(len(own))
    return Records.for_each(rows.positions, hash=np.array(hashes, "S16"))
