"""The home's one database, which several processes and threads share."""

import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import sqlite_utils
from sqlite_utils import Migrations

from birads.errors import DensaError, RefusedError

Row = dict[str, Any]
Parameters = Sequence[Any] | dict[str, Any]

_BUSY_SECONDS = 60


def timestamp(moment: datetime | None = None) -> str:
    """A time as the tables hold it: ISO 8601 in UTC, which sorts as text."""
    return (moment or datetime.now(UTC)).isoformat(timespec="milliseconds")


class Database:
    """An up-to-date database, with one connection for each thread that uses it."""

    def __init__(self, path: Path, schemas: Sequence[Migrations]) -> None:
        self._path = path
        self._local = threading.local()
        path.touch(mode=0o600)
        try:
            self._migrate(schemas)
        except sqlite3.DatabaseError as error:
            raise DensaError(
                f"The database {path} cannot be opened ({error}).",
                "Check the disk's free space and the file's owner, or restore a copy of the home.",
            ) from None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Write all or nothing. The lock is taken first, so a busy database means a wait."""
        db = self._connection()
        if db.conn.in_transaction:
            with db.atomic():
                yield
            return
        db.conn.execute("BEGIN IMMEDIATE")
        try:
            yield
            db.commit()
        except BaseException:
            db.rollback()
            raise

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Read several times from one state of the database. Writers do not wait for it."""
        connection = self._connection().conn
        connection.execute("SAVEPOINT snapshot")
        try:
            yield
        finally:
            connection.execute("RELEASE snapshot")

    def execute(self, sql: str, parameters: Parameters = ()) -> int:
        """Run a statement and return the number of rows that it changed."""
        return self._connection().execute(sql, parameters).rowcount

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        self._connection().conn.executemany(sql, rows)

    def insert(self, table: str, row: Mapping[str, Any]) -> int:
        """Add a row and return its rowid. The table's and columns' names come from code only."""
        sql = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
        return self._connection().execute(sql, list(row.values())).lastrowid or 0

    def rows(self, sql: str, parameters: Parameters = ()) -> list[Row]:
        return list(self._connection().query(sql, parameters))

    def row(self, sql: str, parameters: Parameters = ()) -> Row | None:
        return next(iter(self.rows(sql, parameters)), None)

    def stream(self, sql: str, parameters: Parameters = ()) -> Iterator[tuple[Any, ...]]:
        """Bare rows, one at a time, for answers too long to hold."""
        return self._connection().conn.execute(sql, parameters)

    def first(self, sql: str, parameters: Parameters = ()) -> tuple[Any, ...] | None:
        return next(iter(list(self.stream(sql, parameters))), None)

    def value(self, sql: str, parameters: Parameters = ()) -> Any:
        """The first column of the first row, or None."""
        rows = self._connection().execute(sql, parameters).fetchall()
        return rows[0][0] if rows else None

    def _connection(self) -> sqlite_utils.Database:
        db: sqlite_utils.Database | None = getattr(self._local, "db", None)
        if db is None:
            connection = sqlite3.connect(self._path, timeout=_BUSY_SECONDS, isolation_level=None)
            db = self._local.db = sqlite_utils.Database(connection, execute_plugins=False)
            for pragma in ("synchronous = FULL", "foreign_keys = ON", "secure_delete = ON"):
                connection.execute(f"PRAGMA {pragma}")
        return db

    def _migrate(self, schemas: Sequence[Migrations]) -> None:
        db = self._connection()
        for schema in schemas:
            known = {step.name for step in schema.pending(sqlite_utils.Database(memory=True))}
            if {step.name for step in schema.applied(db)} - known:
                raise RefusedError(
                    f"The database {self._path} was written by a newer Densa, and is untouched.",
                    "Upgrade Densa to open it.",
                )
        if any(schema.pending(db) for schema in schemas):
            db.enable_wal()
            with self.transaction():
                for schema in schemas:
                    schema.apply(db)
