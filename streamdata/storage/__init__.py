"""Folders of files, on disk or remote: byte ranges, retries, the cache and atomic writes."""

from streamdata.storage.cache import Cache
from streamdata.storage.files import File
from streamdata.storage.maps import map_descriptor
from streamdata.storage.store import Store
from streamdata.storage.upload import Upload

__all__ = ["Cache", "File", "Store", "Upload", "map_descriptor"]
