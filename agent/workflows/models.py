"""A model's way at a site: validated on the site's test patients, then promoted."""

import logging
from datetime import UTC, datetime, timedelta

from agent.home.site import Site
from agent.workflows.posting import assess_again, retake_corrections
from birads.split import Split
from inference.model import Model
from inference.report import Report
from inference.validation import validate

log = logging.getLogger(__name__)

_RESCORE = timedelta(days=7)


def validate_model(site: Site, model_id: str) -> Report:
    model = Model(site.models.bundle(model_id), site.settings.inference.backend)
    report = validate(model, site.cohorts.select(Split.TEST), site.pictures)
    site.models.record_validation(model_id, report)
    return report


def promote_model(site: Site, model_id: str, force: str | None = None) -> None:
    """Promote a model that proves to run, and queue the recent studies that came without one."""
    Model(site.models.bundle(model_id), site.settings.inference.backend)
    site.models.promote(model_id, site.settings_file.load().validation, force)
    assess_again(site, site.studies.awaiting_model(datetime.now(UTC) - _RESCORE))
    retake_corrections(site)


def roll_back_model(site: Site) -> str | None:
    """Undo the last promotion, and return the model that serves again, if there is one."""
    serving = site.models.roll_back()
    retake_corrections(site)
    return serving


def welcome_model(site: Site, model_id: str) -> None:
    """Validate a model from a job, and promote it if it passes and the site wants that."""
    settings = site.settings_file.load().validation
    objection = validate_model(site, model_id).objection(settings)
    if objection:
        log.warning("Model %s does not pass: %s.", model_id, objection)
    elif settings.auto_promote:
        promote_model(site, model_id)
        log.info("Model %s has passed validation, and now serves.", model_id)
    else:
        log.info("Model %s has passed. To serve it, run `densa model promote`.", model_id)
