"""The metrics that a site and a coordinator both have."""

from collections import Counter
from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Gauge
from prometheus_client import Counter as Total

from agent.health.alert_codes import Alert, AlertCode
from agent.health.verdict import Verdict, VerdictState
from agent.home.daemon_state import PortState


def add_verdict(registry: CollectorRegistry, verdict: Verdict, alerts: Iterable[Alert]) -> None:
    states = Gauge(
        "densa_verdict", "1 for the verdict of `densa status`", ["state"], registry=registry
    )
    for state in VerdictState:
        states.labels(state).set(state is verdict.state)
    counts = Counter(alert.code for alert in alerts)
    gauge = Gauge("densa_alerts", "The alerts of `densa status`", ["code"], registry=registry)
    for code in AlertCode:
        gauge.labels(code).set(counts[code])


def add_ports(registry: CollectorRegistry, ports: Iterable[PortState]) -> None:
    connections = Gauge("densa_port_connections", "Open connections", ["port"], registry=registry)
    meaning = "Connections, associations and objects that were refused"
    refused = Total("densa_port_refusals", meaning, ["port"], registry=registry)
    for port in ports:
        connections.labels(port.name.lower()).set(port.connections)
        refused.labels(port.name.lower()).inc(port.refused)
