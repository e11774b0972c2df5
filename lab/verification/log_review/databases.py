"""Reads the rows of SQLite databases, in which a long value is split across pages that need not be adjacent."""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import orjson

from lab.core.blob import Blob
from lab.core.compression import CHUNK_BYTES
from lab.core.enums import Reason
from lab.logs.framing import CorruptLogError

_MAGIC = b"SQLite format 3\0"


def is_database(blob: Blob) -> bool:
    """Return whether `blob` starts with the SQLite header. A read error is left to the search of its bytes."""
    with suppress(OSError), blob.open() as stream:
        return stream.read(len(_MAGIC)) == _MAGIC
    return False


def iter_database_blocks(blob: Blob) -> Iterator[bytes]:
    """Yield the rows of the database at the path `blob.name` as blocks of JSON lines, or nothing for another file.

    Raises CorruptLogError if SQLite cannot read it. The user's directory is never written to.
    """
    if not is_database(blob):
        return
    try:
        with ExitStack() as stack:
            path, mode = Path(blob.name), "immutable=1"
            if os.path.isfile(wal := f"{blob.name}-wal") and os.path.getsize(wal):
                # To read a write-ahead log, SQLite creates an index file beside it, so it gets a private copy.
                path, mode = Path(stack.enter_context(tempfile.TemporaryDirectory()), "copy"), "mode=rw"
                shutil.copyfile(blob.name, path)
                shutil.copyfile(wal, f"{path}-wal")
            connection = stack.enter_context(closing(sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True)))
            block = bytearray()
            for row in _iter_rows(connection):
                block += orjson.dumps(row, default=_decode_bytes, option=orjson.OPT_APPEND_NEWLINE)
                if len(block) >= CHUNK_BYTES:
                    yield bytes(block)
                    block.clear()
            yield bytes(block)
    except (sqlite3.Error, UnicodeError) as error:
        cause = getattr(error, "sqlite_errorname", type(error).__name__)
        raise CorruptLogError(Reason.MALFORMED_LOG, f"the rows of the database cannot be read ({cause})") from None


def _iter_rows(connection: sqlite3.Connection) -> Iterator[dict[str, object]]:
    connection.text_factory = _decode_bytes
    # A virtual table has no root page. Its content is in ordinary tables.
    for (table,) in connection.execute("SELECT name FROM sqlite_master WHERE type='table' AND rootpage>0").fetchall():
        cursor = connection.execute('SELECT * FROM "{}"'.format(table.replace('"', '""')))
        columns = [description[0] for description in cursor.description]
        for values in cursor:
            yield dict(zip(columns, values, strict=True))


def _decode_bytes(data: bytes) -> str:
    return data.decode(errors="replace")
