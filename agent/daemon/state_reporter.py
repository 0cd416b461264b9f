"""Publish the running daemon's state in its lock file, where commands read it."""

import resource
from contextlib import ExitStack, suppress
from datetime import datetime
from typing import TYPE_CHECKING, Self

from agent.home.daemon_state import DaemonState, PortState, startup_settings
from agent.home.site import Site
from birads.frozen_model import FrozenModel
from enrollment.connection_limits import ConnectionLimiter
from store import lock

if TYPE_CHECKING:
    from agent.home.coordinator import CoordinatorHome


class DaemonStatePublisher:
    """Enter it while the home's lock is held."""

    def __init__(self, home: "Site | CoordinatorHome") -> None:
        self._home = home
        self._settings = startup_settings(home.settings)
        self._certificate_ends = _dicom_certificate_expiry(home) if isinstance(home, Site) else None
        self._ports: list[ConnectionLimiter] = []
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        self._write = self._stack.enter_context(lock.state_writer(self._home.lock))
        self.publish()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def watch(self, port: ConnectionLimiter) -> None:
        self._ports.append(port)

    def add_settings(self, section: str, values: FrozenModel) -> None:
        """For settings that the daemon has read after its start."""
        read = {f"{section}.{key}": each for key, each in values.model_dump(mode="json").items()}
        self._settings = self._settings | read

    def port_refusals(self) -> list[tuple[int, bool]]:
        """It changes when a port turns a caller away, but not with each connection."""
        return [(port.refusals.total, port.is_full) for port in self._ports]

    def publish(self, fault: str | None = None, storing_fault: str | None = None) -> None:
        max_file_bytes = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
        state = DaemonState(
            settings=self._settings,
            earlier_settings=self._home.settings_file.earlier_text(),
            dicom_certificate_ends=self._certificate_ends,
            max_open_files=resource.getrlimit(resource.RLIMIT_NOFILE)[0],
            max_file_bytes=None if max_file_bytes == resource.RLIM_INFINITY else max_file_bytes,
            fault=fault,
            storing_fault=storing_fault,
            ports=tuple(map(_port_state, self._ports)),
        )
        self._write(state.model_dump_json())


def _port_state(port: ConnectionLimiter) -> PortState:
    return PortState(
        name=port.refusals.port,
        connections=len(port),
        is_full=port.is_full,
        refused=port.refusals.total,
        refusals=tuple(port.refusals.newest_first()),
    )


def _dicom_certificate_expiry(site: Site) -> datetime | None:
    """The ports keep the certificate that they have loaded, whatever becomes of its file."""
    dicom, hl7 = site.settings.dicom, site.settings.hl7
    if dicom.tls_certificate and ((dicom.enabled and dicom.tls) or (hl7.enabled and hl7.tls)):
        from enrollment.certificate_authority import certificate_expiry

        with suppress(OSError, ValueError):
            return certificate_expiry((site.home / dicom.tls_certificate).read_bytes())
    return None
