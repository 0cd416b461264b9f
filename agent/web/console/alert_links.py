"""The page of the console on which an operator starts to mend each alert."""

from typing import NamedTuple

from agent.health.alert_codes import AlertCode
from agent.health.operator_tasks import (
    BACKFILL,
    LABEL_IMPORT,
    PACS_CONNECTION,
    OperatorTask,
)
from agent.web.console.rendering import ROOT


class Link(NamedTuple):
    path: str
    text: str

    @classmethod
    def to(cls, task: OperatorTask) -> "Link":
        return cls(task.path, task.title)


MODELS = Link(f"{ROOT}/models", "Go to the models")

_CHECKS = Link(f"{ROOT}/checks", "Check the host")
_DEVICES = Link(f"{ROOT}/overview#devices", "Compare the devices")
_FLEET = Link(f"{ROOT}/#sites", "Go to the sites")
_JOBS = Link(f"{ROOT}/#jobs", "Go to the jobs")

SITE_LINKS = dict.fromkeys(AlertCode, _CHECKS) | {
    AlertCode.MODEL: MODELS,
    AlertCode.MODEL_RECALLED: MODELS,
    AlertCode.MODEL_NOT_PASSED: MODELS,
    AlertCode.AGREEMENT_FALLEN: MODELS,
    AlertCode.IMAGES_STOPPED: Link.to(PACS_CONNECTION),
    AlertCode.LABELS_STOPPED: Link.to(LABEL_IMPORT),
    AlertCode.PICTURES_DAMAGED: Link.to(BACKFILL),
    AlertCode.INPUTS_SHIFTED: _DEVICES,
    AlertCode.MIX_SHIFTED: _DEVICES,
    AlertCode.NOT_ASSESSED_RISEN: Link(f"{ROOT}/worklist?only=not_assessed", "List those studies"),
    AlertCode.POLICY_UNACCEPTED: Link(f"{ROOT}/federation#policy", "Read and accept the policy"),
}
COORDINATOR_LINKS = {
    AlertCode.SITE_OFFLINE: _FLEET,
    AlertCode.NO_QUORUM: _FLEET,
    AlertCode.SITE_DRIFT: _FLEET,
    AlertCode.SITE_SERVES_RECALLED: _FLEET,
    AlertCode.CANDIDATE_HELD: Link(f"{ROOT}/#candidates", "Go to the candidates"),
    AlertCode.JOB_FAILED: _JOBS,
    AlertCode.RETRAINING_FAILED: _JOBS,
}
