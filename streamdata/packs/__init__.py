"""Opening, writing, converting and checking packs."""

from streamdata.packs.building import Summary, build
from streamdata.packs.pack import Pack, Url, open
from streamdata.packs.writer import Writer

__all__ = ["Pack", "Summary", "Url", "Writer", "build", "open"]
