"""Run an operator's long commands in the background, and keep their progress and outcome.

Outcomes stay in memory, and only for an hour, because a command's output may have patient data.
"""

import json
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response

from agent.child_command import ChildCommand
from agent.home.site import Site
from agent.home.state_keys import RUNNING_OPERATIONS, StartedOperation
from agent.web.console.authentication import OperatorSession
from agent.web.console.rendering import ROOT, redirect
from birads.errors import ConflictError, DensaError
from enrollment.secret_hashes import new_secret
from runtime.progress import Progress
from store.database import timestamp

MAX_RUNNING = 4

_MAX_KEPT = 20
_KEEP_SECONDS = 3600
_INTERRUPTED = DensaError("The daemon stopped before it was done.", "Start it again.")

router = APIRouter(prefix=ROOT, include_in_schema=False)


@dataclass(frozen=True)
class Operation:
    """It runs while it has a ``command``. Then it has an ``error``, or else its ``output``."""

    started: StartedOperation
    command: ChildCommand | None = None
    output: str = ""
    error: DensaError | None = None
    id: str = field(default_factory=new_secret)
    changed_at: float = field(default_factory=time.monotonic)

    @property
    def is_running(self) -> bool:
        return self.command is not None

    @property
    def has_succeeded(self) -> bool:
        return not (self.is_running or self.error)

    @property
    def progress(self) -> Progress:
        return (self.command and self.command.progress) or Progress("Starting")

    @property
    def json(self) -> Any:
        """What a command with --json has printed, or None unless it has succeeded."""
        return json.loads(self.output) if self.has_succeeded else None


class OperationRunner:
    """Holds the latest operation for each key. Every user of the console sees the same ones."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._lock = threading.Lock()
        self._stopped_by: dict[str, str] = {}
        interrupted = site.shared_state.get(RUNNING_OPERATIONS) or []
        self._latest = {each.key: Operation(each, error=_INTERRUPTED) for each in interrupted}

    def start(
        self,
        key: str,
        arguments: Sequence[object],
        *,
        title: str,
        page: str,
        by: str,
        on_end: Callable[[], object] = lambda: None,
    ) -> Response:
        """Run `densa ARGUMENTS` on this home, and redirect to the ``page`` that shows it.

        ``on_end`` is called when the command has ended in any way, but not if it never started.
        """
        started = StartedOperation(key=key, title=title, page=page, by=by, at=timestamp())
        with self._lock:
            running = self._running()
            if same := next((each for each in running if each.key == key), None):
                raise ConflictError(
                    f"Another operation is still running: {same.title}, started by {same.by}.",
                    "Wait until it is done, or stop it.",
                )
            if len(running) >= MAX_RUNNING:
                raise ConflictError(
                    f"{MAX_RUNNING} operations are running already.",
                    "Wait until one is done. The overview lists them.",
                )
            self._site.shared_state.set(RUNNING_OPERATIONS, [*running, started])
            self._site.audit.record("operation_started", operation=title, by=by)
            command = ChildCommand(
                [*arguments, f"--home={self._site.home}"], by, self._site.scratch
            )
            self._latest.pop(key, None)
            operation = self._latest[key] = Operation(started, command)
        threading.Thread(
            target=self._follow, args=(operation, command, on_end), name="operation", daemon=True
        ).start()
        return redirect(page)

    def get(self, key: str) -> Operation | None:
        return next((each for each in self.all() if each.started.key == key), None)

    def all(self) -> list[Operation]:
        """Return the operations, oldest first."""
        self.forget_old()
        with self._lock:
            return list(self._latest.values())

    def forget_old(self) -> None:
        with self._lock:
            ended = [each for each in self._latest.values() if not each.is_running]
            for newer, each in enumerate(reversed(ended)):
                if newer >= _MAX_KEPT or time.monotonic() > each.changed_at + _KEEP_SECONDS:
                    del self._latest[each.started.key]

    def stop(self, operation: Operation, by: str) -> None:
        if operation.command:
            self._stopped_by[operation.id] = by
            self._site.audit.record("operation_stopped", operation=operation.started.title, by=by)
            operation.command.stop()

    def dismiss(self, operation: Operation) -> None:
        with self._lock:
            if not operation.is_running and self._latest.get(operation.started.key) is operation:
                del self._latest[operation.started.key]
                self._site.shared_state.set(RUNNING_OPERATIONS, self._running())

    def _running(self) -> list[StartedOperation]:
        return [each.started for each in self._latest.values() if each.is_running]

    def _follow(
        self, operation: Operation, command: ChildCommand, on_end: Callable[[], object]
    ) -> None:
        error: DensaError | None = DensaError("Densa lost track of it.", "See the log.")
        try:
            error = command.wait()
            on_end()
        finally:
            if (by := self._stopped_by.pop(operation.id, None)) and error:
                error = DensaError(f"It was stopped by {by}.", "")
            with self._lock:
                self._latest[operation.started.key] = replace(
                    operation,
                    command=None,
                    output=command.output,
                    error=error,
                    changed_at=time.monotonic(),
                )
                self._site.shared_state.set(RUNNING_OPERATIONS, self._running())


def _current_runner(request: Request) -> OperationRunner:
    runner: OperationRunner = request.app.state.operations
    return runner


Operations = Annotated[OperationRunner, Depends(_current_runner)]


@router.post("/operations/{operation_id}/stop")
def stop(operations: Operations, session: OperatorSession, operation_id: str) -> Response:
    if operation := _find(operations, operation_id):
        operations.stop(operation, session.audit_name)
    return _back_to_page(operation)


@router.post("/operations/{operation_id}/dismiss")
def dismiss(operations: Operations, _: OperatorSession, operation_id: str) -> Response:
    if operation := _find(operations, operation_id):
        operations.dismiss(operation)
    return _back_to_page(operation)


def _find(operations: OperationRunner, operation_id: str) -> Operation | None:
    return next((each for each in operations.all() if each.id == operation_id), None)


def _back_to_page(operation: Operation | None) -> Response:
    return redirect(operation.started.page if operation else f"{ROOT}/overview")
