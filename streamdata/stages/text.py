"""Stages that make numbers of a sample's text."""

import dataclasses
import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from streamdata.batch.batch import Batch
from streamdata.batch.field import BatchField, FieldSpec, rows_of
from streamdata.batch.memory_rows import MemoryRows
from streamdata.batch.running import call_user
from streamdata.errors import ConfigError
from streamdata.format import index
from streamdata.format.text import decode_text
from streamdata.stages.arguments import check_arguments
from streamdata.stages.base import Stage
from streamdata.stages.selection import Selection
from streamdata.storage import Store
from streamdata.storage.process import PerProcess

_MODEL_BYTES, _KEPT_BYTES, _ENTRY_BYTES = 1 << 30, 64 << 20, 200
# A Hugging Face tokenizer changes its own settings as it works, so threads must take turns.
_TOKENIZING = PerProcess(threading.Lock)


@dataclass(frozen=True)
class Tokenize(Stage):
    """Token ids `[B, L]` as int64, with `<key>_lengths`.

    A part of a recording must not be scored against all of its transcript. So where samples are cut
    or cropped, the text must be a span's own, or a caption. Each text is tokenized once, and its
    ids are kept, up to 64 MB in each process.

    Args:
        column: The text: a column of the index, or a text file in somebody else's tar.
        tokenizer: A function from text to ids; a SentencePiece processor or Hugging Face
            tokenizer; or the path or URL of a SentencePiece `.model`, of a `tokenizer.json` or of
            its folder. With None, the stage is off.
        into: The new key. By default it is the column's name.
        caption: The text describes every part of its sample. A column called `task` is taken to.
        skip: Drop this many tokens from the start, such as one that the model adds itself.
        length: Cut or pad every chunk's tokens to this many.
    """

    is_light = True

    column: str
    tokenizer: Any = dataclasses.field(default=None, repr=False)
    into: str | None = None
    caption: bool = dataclasses.field(default=False, repr=False)  # It changes no batch.
    skip: Annotated[int, Field(ge=0)] = 0
    length: Annotated[int, Field(ge=1, le=1 << 20)] | None = None

    def __post_init__(self) -> None:
        check_arguments(self)

    @property
    def is_off(self) -> bool:
        return self.tokenizer is None

    def sources(self) -> Mapping[str, str]:
        return {self.into or self.column: self.column}

    def prepare(self, selection: Selection) -> "_Kept":
        self._check(selection)
        return _Kept()

    def _check(self, selection: Selection) -> None:
        is_own = self.column in selection.own_columns.column_names
        table = selection.own_columns if is_own else selection.index
        if self.column in selection.schema:
            has_text = bool(len(selection.examples_with(self.column)))
        elif self.column in table.column_names:
            pieces = selection.reader.kept.pieces(len(table))
            has_text = any(_has_text(table[self.column][at]) for at in pieces)
        else:
            return  # An earlier stage makes it, or else the trial says that it is missing.
        if not has_text:
            raise ConfigError(
                f"no selected sample has any text in {self.column!r}, so all labels would be "
                "empty. Pack the samples with their text, or name another column."
            )
        is_cut = selection.cuts_spans if is_own else selection.has_parts
        if (is_cut or selection.crops) and not (self.caption or self.column == "task"):
            fix = (
                "Serve whole samples, or `spans` with a text each"
                if is_cut
                else "Set collate to 'pad'"
            )
            raise ConfigError(
                f"a part of a recording would get all of its {self.column!r} as labels. {fix}. If "
                "the text is a caption, which is true of every part, set caption=True."
            )

    @cached_property
    def _encode(self) -> Callable[[str], Any]:
        tokenizer = self.tokenizer
        if isinstance(tokenizer, str | os.PathLike):
            tokenizer = _load_tokenizer(os.fspath(tokenizer))
        if not callable(encode := getattr(tokenizer, "encode", tokenizer)):
            raise ConfigError(
                f"tokenizer is a {type(tokenizer).__name__}. Give a function from text to ids, a "
                "SentencePiece model or a Hugging Face tokenizer."
            )
        return encode

    def apply(self, batch: Batch) -> None:
        key, encode, arrays = self.into or self.column, self._encode, []
        for at, text in enumerate(batch.column(self.column)):
            if not isinstance(text, str | None):
                raise ConfigError(f"{self.column!r} holds {text!r}. Name a column of text.")
            if (ids := self.prepared.get(text)) is None:
                ids = _token_ids(encode, text, batch.chunks.sample_id(at))
                self.prepared.keep(text, ids)
            arrays.append(ids[self.skip :][: self.length])
        lengths = np.array(list(map(len, arrays)))
        rows = MemoryRows.within(np.concatenate(arrays), lengths.cumsum() - lengths, lengths)
        field = BatchField(rows, FieldSpec((), "none", says_lengths=True), lengths)
        if self.length:
            valid = rows_of(np.arange(self.length) < lengths[:, None])
            field = BatchField(rows, FieldSpec((), "none"), 0 * lengths + self.length, valid=valid)
            batch.put(f"{key}_lengths", lengths, replace=False)
        batch.put(key, field, replace=key == self.column)


class _Kept(dict[str | None, np.ndarray]):
    """The ids of the first texts. In a shuffled epoch, later ones would be of no more use."""

    size = 0

    def keep(self, text: str | None, ids: np.ndarray) -> None:
        if self.size < _KEPT_BYTES:
            self[text] = ids
            self.size += len(text or "") + ids.nbytes + _ENTRY_BYTES


def _has_text(values: pa.ChunkedArray) -> bool:
    if not index.is_text(values):  # `apply` says what is wrong with numbers.
        return values.null_count < len(values)
    return bool(pc.any(pc.match_substring_regex(values, r"\S")).as_py())


def _token_ids(encode: Callable[[str], Any], text: str | None, sample_id: str) -> np.ndarray:
    if text is None:
        return np.zeros(0, np.int64)
    with _TOKENIZING.value:
        encoded = call_user(encode, sample_id, text)
    ids = np.asarray(getattr(encoded, "ids", encoded))
    if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
        raise ConfigError(
            f"the tokenizer gave {str(encoded)[:60]} for sample {sample_id!r}. It must give a list "
            "of whole numbers."
        )
    return ids.astype(np.int64)


def _load_tokenizer(url: str) -> Any:
    folder, name = os.path.split(url)
    if not name.lower().endswith((".model", ".json")):
        folder, name = url, "tokenizer.json"
    store = Store(folder or ".")
    data = store.read_bytes(name, limit=_MODEL_BYTES)
    library = "sentencepiece" if name.lower().endswith(".model") else "tokenizers"
    try:
        if library == "sentencepiece":
            import sentencepiece

            return sentencepiece.SentencePieceProcessor(model_proto=bytes(data))
        import tokenizers

        return tokenizers.Tokenizer.from_str(decode_text(data, store.path(name)))
    except ImportError:
        raise ConfigError(f"{store.path(name)} needs `pip install {library}`.") from None
    except Exception as error:  # Both libraries raise plain exceptions.
        raise ConfigError(f"{library} can't read {store.path(name)}: {error}") from None
