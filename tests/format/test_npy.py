import ast
import contextlib
import gc
import io

import numpy as np

from streamdata.format.npy import read_header


@contextlib.contextmanager
def others_parsing():
    """As another thread does, to which a finalizer has passed the GIL."""
    collections, thresholds = iter(range(200)), gc.get_threshold()

    def parse(*_):
        if next(collections, None) is not None:
            ast.parse("1")

    gc.callbacks.append(parse)
    gc.set_threshold(1)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(parse)


def test_a_header_is_read_though_other_code_parses_python_meanwhile():
    np.save(file := io.BytesIO(), np.zeros((3, 4), np.int16))
    file.seek(0)
    with others_parsing():
        header = read_header(file, "a.npy")
    assert (header.dtype, header.shape, header.size) == (np.int16, (3, 4), 128)
