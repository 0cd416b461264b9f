"""The home's one database, which several processes and threads share."""

import errno
import fcntl
import os
import shutil
import sqlite3
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import sqlite_utils
from sqlite_utils import Migrations

from birads.errors import DensaError, RefusedError
from birads.transient_faults import TransientError
from runtime import processes
from store.scrub import LOCK_SECONDS, PATIENCE_SECONDS, PAUSE_SECONDS

Row = dict[str, Any]
Parameters = Sequence[Any] | dict[str, Any]

RESTORE_REMEDY = "Stop the daemon, and run `densa restore BACKUP --replace`."
YIELD_SECONDS = 0.11
"""A pause between bulk transactions. A writer that waits for the lock retries every 0.1 s."""

_BUSY_SECONDS = 60
_SCRUB_BYTES = 16_000_000
_DISK_FAULTS = (
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_CANTOPEN,
)


def timestamp(moment: datetime | None = None) -> str:
    """Format a time for the tables: ISO 8601 in UTC, which sorts as text."""
    return (moment or datetime.now(UTC)).isoformat(timespec="milliseconds")


def explain_sqlite_error(error: sqlite3.Error) -> DensaError | None:
    """Explain a fault of the disk or the file. Return None for any other error, which is a bug."""
    code = _primary_result_code(error)
    if is_corruption_error(error):
        return DensaError(f"The database is damaged ({error}).", RESTORE_REMEDY)
    if code == sqlite3.SQLITE_BUSY:
        return DensaError("The database is busy.", "Try again.")
    if code in _DISK_FAULTS:
        return DensaError(
            f"The database cannot be written ({error}).",
            "Make room on the disk, and check the home's owner and the limit on open files.",
        )
    return None


def is_storage_fault(error: BaseException) -> bool:
    """Whether an error comes from the disk or the database, so the work can be retried."""
    if isinstance(error, sqlite3.Error):
        return explain_sqlite_error(error) is not None
    is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    return is_full or isinstance(error, TransientError)


def is_corruption_error(error: BaseException) -> bool:
    return _primary_result_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _primary_result_code(error: BaseException) -> int:
    """Return the low byte of SQLite's extended result code, or 0 if the error has none."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _insert_sql(table: str, row: Mapping[str, Any]) -> str:
    return f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"


class Database:
    """A migrated database, with one connection for each thread that uses it.

    ``is_in_use`` tells whether a daemon is running, in which case a migration is refused.
    """

    def __init__(
        self,
        path: Path,
        schemas: Sequence[Migrations],
        is_in_use: Callable[[], bool] = lambda: False,
    ) -> None:
        self._path = path
        self.folder = path.parent
        self._damage_marker = path.with_name(f"{path.name}.damaged")
        self._local = threading.local()
        if not path.exists():
            path.touch(mode=0o600)
        try:
            self._migrate(schemas, is_in_use)
        except sqlite3.DatabaseError as error:
            remedy = known.remedy if (known := explain_sqlite_error(error)) else RESTORE_REMEDY
            raise DensaError(f"The database {path} cannot be opened ({error}).", remedy) from None

    @contextmanager
    def busy_timeout(self, seconds: float) -> Iterator[None]:
        """Limit how long this thread waits for another writer, within the block."""
        self.value(f"PRAGMA busy_timeout = {round(1000 * seconds)}")
        try:
            yield
        finally:
            self.value(f"PRAGMA busy_timeout = {1000 * _BUSY_SECONDS}")

    def damage(self) -> str | None:
        """Run SQLite's quick check on a new connection, and describe any corruption."""
        try:
            with closing(sqlite3.connect(self._path, timeout=_BUSY_SECONDS)) as connection:
                (outcome,) = connection.execute("PRAGMA quick_check(1)").fetchone()
        except sqlite3.DatabaseError as error:
            if not is_corruption_error(error):
                raise
            outcome = str(error)
        if outcome == "ok":
            self._damage_marker.unlink(missing_ok=True)
            return None
        self._damage_marker.touch(0o600)
        return " ".join(outcome.split())[:120]

    @property
    def is_damaged(self) -> bool:
        """Whether any process has found corruption since the last clean check."""
        return self._damage_marker.exists()

    def copy_to(self, path: Path) -> None:
        """Copy a consistent snapshot, while others go on writing."""
        path.touch(mode=0o600)
        with closing(sqlite3.connect(path)) as copy:
            self._connection().conn.backup(copy)

    def missing_bytes_for_scrub(self) -> int:
        """Return how many more free bytes `scrub` needs, for the WAL to grow meanwhile."""
        return max(_SCRUB_BYTES - shutil.disk_usage(self._path.parent).free, 0)

    @contextmanager
    def scrub_lock(self) -> Iterator[None]:
        """Wait for any other scrub to end. Two at once would hold each other up."""
        descriptor = os.open(self._path.parent, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def scrub(self) -> None:
        """Leave no deleted data in the file or the WAL. Others go on reading and writing.

        A damaged file is left alone, since what it lists as free may be in use.
        """
        if damage := self.damage():
            raise DensaError(f"The database is damaged ({damage}).", RESTORE_REMEDY)
        with processes.spawn("store.scrub", self._path, stderr=subprocess.PIPE) as child:
            try:
                status = processes.wait_unless_frozen(child)
            finally:
                processes.kill(child)
            if status:
                *_, cause = ["it was stopped", *child.communicate()[1].splitlines()]
                raise DensaError(
                    f"Overwriting the deleted data in the database has failed ({cause}).",
                    "Try again, or let the daemon finish it.",
                )
        self.truncate_wal()

    def truncate_wal(self) -> None:
        """Empty the write-ahead log, which keeps old pages and so deleted data.

        Writers wait while the checkpoint waits for readers, so each attempt is short.
        """
        deadline = time.monotonic() + PATIENCE_SECONDS
        with self.busy_timeout(LOCK_SECONDS):
            while self.value("PRAGMA wal_checkpoint(TRUNCATE)"):
                if time.monotonic() > deadline:
                    raise DensaError("The database's log is still being read.", "Try again.")
                time.sleep(PAUSE_SECONDS)

    def close(self) -> None:
        """Close this thread's connection."""
        self._connection().close()
        del self._local.db

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Write atomically. The write lock is taken first, so a busy database means a wait."""
        db = self._connection()
        if db.conn.in_transaction:
            with db.atomic():
                yield
            return
        try:
            db.conn.execute("BEGIN IMMEDIATE")
            yield
            db.commit()
        except BaseException as error:
            self._mark_if_corrupt(error)
            db.rollback()
            raise
        finally:
            callbacks, self._local.after_commit = self._local.after_commit, set()
        for callback in callbacks:
            callback()

    def after_commit(self, callback: Callable[[], None]) -> None:
        """Call it once other connections can see what this thread has written."""
        if self._connection().conn.in_transaction:
            self._local.after_commit.add(callback)
        else:
            callback()

    def data_version(self) -> int:
        """A number that changes, for this thread, whenever any other thread or process commits."""
        return int(self.value("PRAGMA data_version"))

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
        return self._execute(sql, parameters).rowcount

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        self._connection().conn.executemany(sql, rows)

    def insert(self, table: str, row: Mapping[str, Any]) -> int:
        """Add a row and return its rowid. The table's and columns' names come from code only."""
        return self._execute(_insert_sql(table, row), list(row.values())).lastrowid or 0

    def upsert(self, table: str, key: str, row: Mapping[str, Any]) -> None:
        """Like `insert`, but if a row has this value in the column ``key``, update that one."""
        changes = ", ".join(f"{name} = excluded.{name}" for name in row if name != key)
        sql = f"{_insert_sql(table, row)} ON CONFLICT ({key}) DO UPDATE SET {changes}"
        self._execute(sql, list(row.values()))

    def rows(self, sql: str, parameters: Parameters = ()) -> list[Row]:
        try:
            return list(self._connection().query(sql, parameters))
        except sqlite3.DatabaseError as error:
            self._mark_if_corrupt(error)
            raise

    def row(self, sql: str, parameters: Parameters = ()) -> Row | None:
        return next(iter(self.rows(sql, parameters)), None)

    def stream(self, sql: str, parameters: Parameters = ()) -> Iterator[tuple[Any, ...]]:
        """Yield rows as tuples, for results too large to hold in memory."""
        return self._connection().conn.execute(sql, parameters)

    def first(self, sql: str, parameters: Parameters = ()) -> tuple[Any, ...] | None:
        try:
            return next(iter(list(self.stream(sql, parameters))), None)
        except sqlite3.DatabaseError as error:
            self._mark_if_corrupt(error)
            raise

    def value(self, sql: str, parameters: Parameters = ()) -> Any:
        """Return the first column of the first row, or None."""
        rows = self._execute(sql, parameters).fetchall()
        return rows[0][0] if rows else None

    def _execute(self, sql: str, parameters: Parameters) -> sqlite3.Cursor:
        try:
            return self._connection().execute(sql, parameters)
        except sqlite3.DatabaseError as error:
            self._mark_if_corrupt(error)
            raise

    def _mark_if_corrupt(self, error: BaseException) -> None:
        if is_corruption_error(error):
            with suppress(OSError):
                self._damage_marker.touch(0o600)

    def _connection(self) -> sqlite_utils.Database:
        db: sqlite_utils.Database | None = getattr(self._local, "db", None)
        if db is None:
            connection = sqlite3.connect(self._path, timeout=_BUSY_SECONDS, isolation_level=None)
            # These open the WAL, which can fail. A connection without them must not be kept.
            for pragma in ("synchronous = FULL", "foreign_keys = ON", "secure_delete = ON"):
                connection.execute(f"PRAGMA {pragma}")
            db = self._local.db = sqlite_utils.Database(connection, execute_plugins=False)
            self._local.after_commit = set()
        return db

    def _migrate(self, schemas: Sequence[Migrations], is_in_use: Callable[[], bool]) -> None:
        db = self._connection()
        for schema in schemas:
            known = {step.name for step in schema.pending(sqlite_utils.Database(memory=True))}
            if {step.name for step in schema.applied(db)} - known:
                raise RefusedError(
                    f"The database {self._path} was written by a newer Densa, and is untouched.",
                    "Upgrade Densa to open it.",
                )
        if any(schema.pending(db) for schema in schemas):
            if is_in_use():
                raise RefusedError(
                    f"An older Densa is running on {self._path}, which is untouched.",
                    "Stop it, and try again.",
                )
            db.enable_wal()
            with self.transaction():
                for schema in schemas:
                    schema.apply(db)
