"""The alerts of a site or a coordinator. Their codes never change."""

from dataclasses import dataclass

from birads.codes import ExplainedCode


class AlertCode(ExplainedCode):
    """Each code comes with its default remedy."""

    DAEMON_FAULT = (
        "daemon_fault",
        "A service or a container restarts it within two minutes. Otherwise, restart it.",
    )
    DATABASE_DAMAGED = (
        "database_damaged",
        "Stop the daemon, and run `densa restore BACKUP --replace`.",
    )
    SETTINGS_INVALID = (
        "settings_invalid",
        "Correct the file. Until then, the daemon uses the earlier settings, and cannot restart.",
    )
    DISK_FULL = "disk_full", "Free up disk space. Densa then continues automatically."
    DISK_FILLING = "disk_filling", "Add disk space, or set retention.days."
    STORING_FAILED = (
        "storing_failed",
        "Run `densa doctor` to check the disk, the home's owner and the daemon's limits. "
        "Densa continues automatically once the cause is fixed.",
    )
    BACKUP_OVERDUE = (
        "backup_overdue",
        "Run `densa backup --routine`, which names any cause. If it succeeds, check the timer with "
        "`systemctl list-timers 'densa*'`, or the container's log.",
    )
    PORT_FULL = (
        "port_full",
        "`densa status` names the senders and the limit. Stop a sender that keeps idle "
        "connections open, "
        "or raise the limit.",
    )
    PICTURES_DAMAGED = (
        "pictures_damaged",
        "Run `densa backfill --refetch`, or send again the studies that `densa doctor` lists.",
    )
    MODEL = "model", "See `densa model list` and `densa doctor`."
    MODEL_RECALLED = "model_recalled", "Run `densa model rollback`."
    MODEL_NOT_PASSED = (
        "model_not_passed",
        "Validate it again with more labels, adapt it, or roll it back. See `densa model list`.",
    )
    WORK_FAILING = "work_failing", "See the log for the cause. Densa keeps trying."
    DECODER_FAILED = "decoder_failed", "Install Densa again."
    CLOCK = "clock", "Synchronise the host's clock with NTP."
    EXPIRING = "expiring", "Renew it before then."
    POLICY_UNACCEPTED = (
        "policy_unaccepted",
        "Read `densa policy report`, and then run `densa policy accept`.",
    )
    TRAINER = "trainer", "If this happens again, see the log."
    TRAINING_ON_CPU = (
        "training_on_cpu",
        "Run `densa doctor`. The next job tries the GPU again. "
        "To stay on the CPU, set federation.device to cpu.",
    )
    COORDINATOR_UNREACHABLE = "coordinator_unreachable", "Results are not affected."
    RETRAINING_FAILED = "retraining_failed", "See `densa coordinator retraining`."
    IMAGES_STOPPED = "images_stopped", "Check the routing rule in PACS, and run `densa doctor`."
    LABELS_STOPPED = "labels_stopped", "Check the HL7 feed, or import a new export."
    DELIVERY_FAILING = (
        "delivery_failing",
        "Check that the PACS or the RIS runs and accepts Densa's results. Densa keeps trying.",
    )
    OUTBOX_STALLED = (
        "outbox_stalled",
        "Check the connection to the PACS or the RIS. Densa keeps trying to send them.",
    )
    INPUTS_SHIFTED = (
        "inputs_shifted",
        "Ask whether the device's image processing has changed, and compare its results with "
        "the reports. If they agree, run `densa monitor reset DEVICE`.",
    )
    MIX_SHIFTED = (
        "mix_shifted",
        "Ask whether the device's patients or image processing have changed. "
        "If that is expected, run `densa monitor reset DEVICE`.",
    )
    NOT_ASSESSED_RISEN = "not_assessed_risen", "The worklist and `densa status` give the reasons."
    AGREEMENT_FALLEN = (
        "agreement_fallen",
        "Run `densa model validate`, and then adapt or roll back.",
    )
    SITE_OFFLINE = (
        "site_offline",
        "See `densa coordinator sites`, and ask the site to run `densa doctor`.",
    )
    NO_QUORUM = (
        "no_quorum",
        "See `densa coordinator sites`. Bring sites back, or revoke those that are gone for good.",
    )
    SITE_DRIFT = (
        "site_drift",
        "Ask the site to run `densa monitor show`. If several report it, consider retraining.",
    )
    SITE_SERVES_RECALLED = (
        "site_serves_recalled",
        "Ask the site's staff to run `densa model rollback`.",
    )
    CANDIDATE_HELD = (
        "candidate_held",
        "Sites are not offered it. Read why in `densa coordinator candidates` before you decide.",
    )
    JOB_FAILED = "job_failed", "`densa coordinator follow ID` gives the cause and the remedy."


@dataclass(frozen=True)
class Alert:
    code: AlertCode
    problem: str
    remedy: str

    @classmethod
    def of(cls, code: AlertCode, problem: str, remedy: str | None = None) -> "Alert":
        return cls(code, problem, code.sentence if remedy is None else remedy)

    def __str__(self) -> str:
        return f"{self.problem} {self.remedy}".strip()
