"""Nested results as one compressed `.npz`, and their comparison with what the code gives now."""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

FIXTURES = Path(__file__).parents[1] / "fixtures" / "pinned"
DIGEST_ABOVE = 4096  # bytes of an integer array
TOLERANCES = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-6}


class Values(NamedTuple):
    """An array, with the kind of object that held it: `tensor`, `array` or `scalar`."""

    holder: str
    dtype: str
    shape: list[int]
    data: np.ndarray | str  # a digest, for large integer arrays


def snapshot(value, digest_above=DIGEST_ABOVE):
    """A copy made of dicts, lists, JSON scalars and `Values`."""
    if isinstance(value, torch.Tensor):
        return _values("tensor", value.numpy(), digest_above)
    if isinstance(value, np.ndarray):
        return _values("array", value, digest_above)
    if isinstance(value, np.generic):
        return _values("scalar", np.asarray(value), digest_above)
    if isinstance(value, bytes):
        return _values("bytes", np.frombuffer(value, np.uint8), digest_above)
    if isinstance(value, Mapping):
        return {key: snapshot(item, digest_above) for key, item in value.items()}
    if isinstance(value, list):
        return [snapshot(item, digest_above) for item in value]
    assert value is None or isinstance(value, str | int | float), f"can't pin {type(value)}"
    return value


def _values(holder, array, digest_above):
    data = array.copy()
    if array.dtype.kind != "f" and array.nbytes > digest_above:
        data = hashlib.sha256(data.tobytes()).hexdigest()[:20]
    return Values(holder, array.dtype.name, list(array.shape), data)


def save(name, tree):
    """The tree goes in as JSON, and its arrays end to end in one pool for each dtype."""
    pools, sizes = defaultdict(list), defaultdict(int)

    def plain(node):
        if isinstance(node, Values):
            place = node.data
            if isinstance(node.data, np.ndarray):
                place = sizes[node.dtype]
                pools[node.dtype].append(node.data.ravel())
                sizes[node.dtype] += node.data.size
            return {"$values": [node.holder, node.dtype, node.shape, place]}
        if isinstance(node, dict):
            return {key: plain(item) for key, item in node.items()}
        return list(map(plain, node)) if isinstance(node, list) else node

    text = np.frombuffer(json.dumps(plain(tree)).encode(), np.uint8)
    path = FIXTURES / f"{name}.npz"
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(path, tree=text, **{k: np.concatenate(v) for k, v in pools.items()})


def load(name):
    with np.load(FIXTURES / f"{name}.npz", allow_pickle=False) as file:
        pools = dict(file)

    def with_values(node):
        if "$values" not in node:
            return node
        holder, dtype, shape, place = node["$values"]
        if isinstance(place, str):
            return Values(holder, dtype, shape, place)
        return Values(holder, dtype, shape, pools[dtype][place:][: math.prod(shape)].reshape(shape))

    return json.loads(pools["tree"].tobytes(), object_hook=with_values)


def assert_same(now, pinned, where, slack=None, but=()):
    """Integers are exact and floats agree to rounding. `slack` maps keys to a wider margin."""
    now, pinned = _without(but, now), _without(but, pinned)
    found = list(_differences(now, pinned, where, slack or {}, 0))
    assert not found, "\n".join([f"{len(found)} differences from the pins:", *found[:12]])


def _without(keys, node):
    if not isinstance(node, dict):
        return node
    return {key: _without(keys, value) for key, value in node.items() if key not in keys}


def _differences(now, pinned, where, slack, margin):
    if type(now) is not type(pinned):
        yield f"{where}: is {_brief(now)}, pinned {_brief(pinned)}"
    elif isinstance(pinned, Values):
        yield from _array_differences(now, pinned, where, margin)
    elif isinstance(pinned, dict):
        yield from (f"{where} > {key}: is missing" for key in pinned if key not in now)
        known = {*pinned, "model_frames"} if "source_frames" in pinned else pinned  # in `meta`
        yield from (f"{where} > {key}: is new" for key in now if key not in known)
        for key in (key for key in pinned if key in now):
            inner = f"{where} > {key}"
            yield from _differences(now[key], pinned[key], inner, slack, slack.get(key, margin))
    elif isinstance(pinned, list):
        if len(now) != len(pinned):
            yield f"{where}: has {len(now)} entries, pinned {len(pinned)}"
        for at, pair in enumerate(zip(now, pinned, strict=False)):
            yield from _differences(*pair, f"{where}[{at}]", slack, margin)
    elif isinstance(pinned, float):
        if now != pinned and not np.isclose(now, pinned, rtol=1e-9, atol=1e-12, equal_nan=True):
            yield f"{where}: is {now!r}, pinned {pinned!r}"
    elif now != pinned:
        yield f"{where}: is {now!r}, pinned {pinned!r}"


def _array_differences(now, pinned, where, margin):
    if now[:3] != pinned[:3]:
        yield f"{where}: is {_brief(now)}, pinned {_brief(pinned)}"
        return
    if isinstance(pinned.data, str):
        if now.data != pinned.data:
            yield f"{where}: the values of {_brief(now)} have another digest"
        return
    if now.data.tobytes() == pinned.data.tobytes():
        return
    if tolerance := TOLERANCES.get(pinned.dtype):
        same = np.isclose(now.data, pinned.data, tolerance, tolerance + margin, equal_nan=True)
    elif margin:
        same = abs(now.data.astype(np.int64) - pinned.data) <= margin
    else:
        same = now.data == pinned.data
    if not same.all():
        first = tuple(np.argwhere(~same)[0].tolist())
        yield (
            f"{where}: {np.sum(~same)} of {same.size} values differ; "
            f"{list(first)} is {now.data[first]}, pinned {pinned.data[first]}"
        )


def _brief(node):
    if isinstance(node, Values):
        return f"{node.holder} {node.dtype} {node.shape}"
    return f"a {type(node).__name__}" if isinstance(node, dict | list) else repr(node)
