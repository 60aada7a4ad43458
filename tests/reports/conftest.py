import pytest

from tests.reports import talking
from tests.sources import commands, corpora


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """A local pack of each kind of corpus, by the first word of its presets."""
    root = tmp_path_factory.mktemp("small")
    talking.write_pack(root / "asd", seconds=(3, 1.5, 4.4, 2, 0.8, 2.6), size=32, layout="both")
    for kind, table in {"meld": "", "features": "manifest.csv", "events": ""}.items():
        getattr(corpora, f"make_{kind}")(root / f"{kind}-source")
        commands.packed(kind, root / f"{kind}-source" / table, root / kind, "--workers", 0)
    return {kind: root / kind for kind in ("asd", "meld", "features", "events")}
