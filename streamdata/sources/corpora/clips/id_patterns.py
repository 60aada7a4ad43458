"""`--meta-from-id`: columns from the parts of each clip's id."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from streamdata.errors import ConfigError
from streamdata.sources.corpora.clips.clip import Clip
from streamdata.sources.readers.tables import listed, shorten
from streamdata.sources.source import BadItem, about

_PART = re.compile(r"\{([A-Za-z]\w*)(:\d*d)?\}|(\*)", re.ASCII)
_EXCERPT = r"(?::\d+\.\d{3}-[\d.#]*)?(?::channel[\d+]+)?"  # what we add to a file's name


class IdPattern:
    """`{name}` is text without a slash, `{name:d}` a number, and `*` anything."""

    def __init__(self, pattern: str, taken: Collection[str]) -> None:
        pieces = _PART.split(pattern)
        texts, names, numbers = pieces[::4], pieces[1::4], pieces[2::4]
        self._kinds = {n: int if d else str for n, d in zip(names, numbers, strict=True) if n}
        if not self._kinds or re.search("[{}]", "".join(texts)):
            raise ConfigError(
                f"--meta-from-id is {pattern!r}. Write names in braces, as in "
                "'{speaker}/{video}/{n:d}'."
            )
        for name in self._kinds:
            if (name in taken and name != "group") or names.count(name) > 1:
                raise ConfigError(f"--meta-from-id can't make a second {name!r}. Rename it.")
        forms = [
            ".*" if not name else rf"(?P<{name}>[0-9]{{1,18}})" if number else f"(?P<{name}>[^/]+?)"
            for name, number in zip(names, numbers, strict=True)
        ]
        pairs = zip(map(re.escape, texts), [*forms, _EXCERPT], strict=True)
        self._pattern, self._form = pattern, re.compile("".join(map("".join, pairs)), re.DOTALL)

    @property
    def account(self) -> str:
        return f"From the ids: {listed(self._kinds)}."

    def apply(self, items: Sequence[Clip | BadItem]) -> list[Clip | BadItem]:
        clips = [item for item in items if isinstance(item, Clip)]
        if clips and not any(self._form.fullmatch(clip.id) for clip in clips):
            raise ConfigError(
                f"--meta-from-id {self._pattern!r} fits no id, such as {shorten(clips[0].id)}. "
                "Match the whole id, with * for what is not wanted."
            )
        return [self._with_meta(item) if isinstance(item, Clip) else item for item in items]

    def _with_meta(self, clip: Clip) -> Clip | BadItem:
        if not (match := self._form.fullmatch(clip.id)):
            problem = f"its id doesn't fit --meta-from-id {self._pattern!r}. Widen the pattern."
            return BadItem(str(about(clip.id, problem)))
        cells: dict[str, Any] = {name: kind(match[name]) for name, kind in self._kinds.items()}
        for name in cells:
            if name != "folder" and clip.meta.get(name) is not None:
                raise ConfigError(f"--meta-from-id can't make a second {name!r}. Rename it.")
        group = match["group"] if cells.pop("group", None) is not None else clip.group
        return clip._replace(meta=clip.meta | cells, group=group)
