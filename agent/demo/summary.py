"""The demo's closing tables."""

from collections.abc import Mapping

from agent.terminal import kappa, print_table, say, size
from agent.workflows.status import Status
from inference.report import Report


def print_summary(sites: Mapping[str, tuple[Status, Report]]) -> None:
    rows = []
    for name, (status, report) in sites.items():
        alone = status.federation.alone if status.federation else None
        rows.append(
            (
                name,
                sum(status.patients.values()),
                kappa(alone["kappa"]) if alone else None,
                kappa(report.agreement.kappa),
                report.agreement.patients,
                f"{sum(sent.bytes for sent in status.sent.values()):,}",
            )
        )
    header = ("Site", "Patients", "Kappa alone", "Kappa federated", "Test patients", "Bytes sent")
    print_table(header, rows)
    say(
        "Both linear kappas are on the site's own test patients; on so few they are very uncertain."
    )
    say("Alone is the closed-form round with that site's patients only.")
    say("")
    kinds = list(dict.fromkeys(kind for status, _ in sites.values() for kind in status.sent))
    print_table(
        ("What left", *sites),
        ((kind, *(_sent(status, kind) for status, _ in sites.values())) for kind in kinds),
    )


def _sent(status: Status, kind: str) -> str | None:
    sent = status.sent.get(kind)
    return f"{size(sent.bytes)} in {sent.messages}" if sent else None
