"""A container's health: whether its daemon works. A site without a model is healthy."""

from pathlib import Path

from agent.home import layout
from agent.home.daemon_state import read_state_in_lock
from birads.errors import DensaError
from store import lock

_REMEDY = "See the container's log."


def require_healthy(home: Path) -> None:
    """It opens neither the database nor a port, so it needs no token and no certificate."""
    layout.require_owner(home)
    path = home / layout.LOCK
    if not path.exists() or not lock.is_held(path):
        raise DensaError("The daemon is not running.", _REMEDY)
    if lock.is_heartbeat_stale(path):
        raise DensaError("The daemon is frozen.", _REMEDY)
    state = read_state_in_lock(path)
    if fault := state.fault or state.storing_fault:
        raise DensaError(fault, _REMEDY)
    if not state.ports:
        raise DensaError("The daemon is still starting.", _REMEDY)
