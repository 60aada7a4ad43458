"""Opening, writing, converting and checking packs."""

from streamdata.packs.building import build
from streamdata.packs.converting import convert
from streamdata.packs.extending import extend
from streamdata.packs.jobs import Summary
from streamdata.packs.merging import merge
from streamdata.packs.pack import Pack, Url, open
from streamdata.packs.writer import Writer

__all__ = ["Pack", "Summary", "Url", "Writer", "build", "convert", "extend", "merge", "open"]
