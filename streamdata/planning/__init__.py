"""An epoch, worked out from the index alone: no shard is read here, and torch is not needed."""

from streamdata.planning.config import Config

__all__ = ["Config"]
