"""Reads a SQLite database as `table.column` entries."""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from samebits.diagnosis.files.contents import CHUNK_CELL_COUNT, Entries, Source


def read_sqlite(source: Source) -> Entries:
    # Opening the original would create or checkpoint its write-ahead log.
    with tempfile.TemporaryDirectory() as directory:
        copy = Path(directory, "database")
        source.data.tofile(copy)
        if source.path and (log := Path(f"{source.path}-wal")).is_file():
            shutil.copyfile(log, f"{copy}-wal")
        with closing(sqlite3.connect(copy)) as connection:
            connection.text_factory = lambda data: data.decode(errors="backslashreplace")
            connection.execute("PRAGMA trusted_schema = OFF")
            yield from _read_tables(connection)


def _read_tables(connection: sqlite3.Connection) -> Entries:
    schema = connection.execute(
        "SELECT name, type, rootpage, sql FROM sqlite_master ORDER BY name"
    ).fetchall()
    yield "(schema)", [statement for *_, statement in schema if statement]
    # A virtual table has no root page: its rows are stored in ordinary tables.
    for table in (name for name, kind, root_page, _ in schema if kind == "table" and root_page):
        quoted_table = table.replace('"', '""')
        cursor = connection.execute(f'SELECT * FROM "{quoted_table}" NOT INDEXED')
        names = [f"{table}.{column[0]}" for column in cursor.description]
        while rows := cursor.fetchmany(CHUNK_CELL_COUNT // max(16, len(names))):
            for name, values in zip(names, zip(*rows, strict=True), strict=True):
                yield name, list(map(repr, values))
