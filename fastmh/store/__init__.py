"""The format on disk: Zarr arrays of draws, and a checkpoint that says how many of them are true."""

from fastmh.store.appender import Appender
from fastmh.store.checkpoint import Checkpoint
from fastmh.store.chunks import Column
from fastmh.store.joined import joined
from fastmh.store.lazy import StoredArray
from fastmh.store.reader import Stored, read
from fastmh.store.writer import Writer

__all__ = ["Appender", "Checkpoint", "Column", "Stored", "StoredArray", "Writer", "joined", "read"]
