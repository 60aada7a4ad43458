"""Decoded rows reach every chunk that wants them, however they are cut into pieces and blocks."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamdata.reading.decoding import _deliveries, _in_blocks

ROW = st.integers(0, 30)
CHUNK = st.lists(ROW, max_size=20) | st.builds(range, ROW, ROW)


@given(st.lists(CHUNK, min_size=1, max_size=4), st.integers(1, 9), st.lists(ROW, max_size=6))
def test_each_chunk_gets_its_rows(chunks, size, cuts):
    wanted = sorted(set().union(*chunks))
    pieces = np.split(np.array(wanted, int), sorted(cuts))
    outs, deliveries = [np.full(len(own), -1) for own in chunks], _deliveries(wanted, size, chunks)
    for number, block in enumerate(_in_blocks(iter(pieces), np.empty(min(size, len(wanted)), int))):
        for chunk, done, places in deliveries[number]:
            rows = block[places]
            assert len(rows) <= size
            outs[chunk][done : done + len(rows)] = rows
    assert [out.tolist() for out in outs] == list(map(list, chunks))
