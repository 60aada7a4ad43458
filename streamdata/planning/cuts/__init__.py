"""The ways to cut samples into chunks, one in each module. `config.windows.WAYS` lists them."""

import pkgutil

from streamdata.config.settings import Config
from streamdata.config.windows import way_to_cut
from streamdata.planning.cuts.base import Cut
from streamdata.planning.cuts.whole import WholeCut
from streamdata.planning.lengths import Lengths

__all__ = ["Cut", "cut_for", "field_to_read"]


def _cut_class(config: Config) -> type[Cut]:
    way = way_to_cut(config)
    return pkgutil.resolve_name(f"{__name__}.{way.cut}") if way else WholeCut


def cut_for(lengths: Lengths) -> Cut:
    """The one cut that the config's keys stand for."""
    return _cut_class(lengths.config)(lengths) if lengths.can_cut else WholeCut(lengths)


def field_to_read(config: Config) -> str | None:
    """The `reads` of this config's cut, for those who must know it before there is one."""
    return _cut_class(config).field_to_read(config)
