"""Where a pack's bytes lie. There is one `Layout` for each kind of place."""

from streamdata.format import manifest
from streamdata.layouts.base import Layout, PackFolder
from streamdata.layouts.foreign_tars import ForeignTars
from streamdata.layouts.memmap import Memmap
from streamdata.layouts.muvap import Muvap
from streamdata.layouts.tar import Tar

# Where two of one name hold a pack, the later is taken.
LAYOUTS: tuple[type[Layout], ...] = (Memmap, Tar, ForeignTars, Muvap)


def layouts_of(folder: PackFolder) -> dict[str, type[Layout]]:
    """The layouts that a pack has, by name."""
    found = {layout.name: layout for layout in LAYOUTS if layout.holds(folder.document)}
    if not found:  # This says what is wrong with the manifest.
        manifest.parse_manifest(folder.document, folder.store.path(manifest.NAME))
    return found
