"""Import, validate, adapt, promote and roll back the site's models."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli import model_export
from agent.cli.model_reports import (
    print_parity_checks,
    print_shadow,
    print_validation,
)
from agent.cli.options import HomeOption, JsonOption, ModelId, ServingId, current_user, open_site
from agent.terminal import format_kappa, note, print_json, print_table, say, warn
from birads.errors import InputError, NotFoundError
from birads.plurals import count_of

if TYPE_CHECKING:
    from agent.home.site import Site
    from agent.models.held_out_predictions import HeldOutEvaluator
    from inference.registry import RegisteredModel

app = typer.Typer(no_args_is_help=True)
app.add_typer(model_export.app)


@app.command("list")
def list_(home: HomeOption, *, as_json: JsonOption = False) -> None:
    """List the models, oldest first."""
    from agent.models.model_history import overrides

    site = open_site(home)
    entries = site.models.entries()
    if as_json:
        print_json([vars(each) | _verdict(site, each) for each in entries])
        return
    if not entries:
        say("No model yet. Join a federation, or run `densa model import BUNDLE`.")
        return
    rows = []
    for entry in entries:
        result = None
        if report := entry.validation:
            patients = count_of(report.agreement.patients, "patient")
            result = f"{format_kappa(report.agreement.kappa)} on {patients}"
            if report.objection(site.settings.validation):
                result += ": does not pass"
        data = "phantoms" if entry.phantoms else "mammograms"
        arrived = entry.arrived_at[:16]
        origin = (entry.architecture, data, entry.parent, arrived)
        state = entry.state_in_words(site.settings.validation)
        rows.append((entry.id, state, _release_in_words(entry), *origin, result))
    origin_header = ("Architecture", "Trained on", "Parent", "Arrived (UTC)")
    print_table(("Model", "State", "Release", *origin_header, "Kappa here"), rows)
    overruled = overrides(site.audit)
    for entry in entries:
        if entry.id in overruled:
            say(f"{entry.id}: {overruled[entry.id]}")
        if entry.validation_failure:
            say(f"{entry.id}: The last attempt to validate it failed. {entry.validation_failure}")


def _verdict(site: "Site", entry: "RegisteredModel") -> dict[str, object]:
    """The state `validated` says only that a validation has run."""
    if not (entry.validation or entry.validation_failure):
        return {"passed": None, "objection": None}
    objection = entry.validation_objection(site.settings.validation)
    return {"passed": not objection, "objection": objection}


def _release_in_words(entry: "RegisteredModel") -> str | None:
    if entry.recall:
        return f"{entry.recall.name}, recalled" if entry.recall.name else "recalled"
    if entry.release:
        return entry.release.name or "released"
    return "candidate" if entry.job else None


@app.command("import")
def import_(
    bundle: Annotated[Path, typer.Argument(help="A model bundle's folder.")],
    home: HomeOption,
    *,
    unsigned: Annotated[
        bool,
        typer.Option(
            "--unsigned", help="Accept a bundle that the site's coordinator did not sign."
        ),
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Import a model bundle. It gives no results until it is validated and promoted."""
    from inference.bundle import Bundle

    site = open_site(home)
    membership = site.membership()
    key = membership.bundle_key if membership else None
    model_id = site.models.add(Bundle.read(bundle), key, unsigned=unsigned)
    if as_json:
        print_json({"id": model_id})
    else:
        say(f"Imported model {model_id}. Next, run `densa model validate {model_id}`.")


@app.command()
def fetch(home: HomeOption, *, as_json: JsonOption = False) -> None:
    """Fetch the releases, the recalls and the current model. The daemon does this automatically."""
    from agent.models.recalls import describe_recall, serving_recall
    from agent.participation.model_download import fetch_current_model

    site = open_site(home)
    known = site.models.releases.recalls()
    try:
        model_id, is_new = fetch_current_model(site, repair=True)
    finally:  # the recalls are stored before the download, which may fail
        recalls = [
            each for each in site.models.releases.recalls().values() if each.model not in known
        ]
        serving = site.models.recall_of(site.models.serving_id())
        for recall in (each for each in recalls if each != serving):
            note(describe_recall(recall), as_json=as_json)
        if alert := serving_recall(site.models, site.settings.validation):
            warn(" ".join(alert))
    if as_json:
        recalled = {"new_recalls": recalls, "serves_recalled": bool(serving)}
        print_json({"id": model_id, "new": is_new, **(recalled if recalls or serving else {})})
    elif is_new:
        say(f"Fetched model {model_id}. Next, run `densa model validate {model_id}`.")
    elif model_id:
        say(f"This site has model {model_id} already.")
    else:
        say("The coordinator has no current release.")


@app.command()
def validate(
    home: HomeOption,
    model: ModelId = None,
    *,
    as_json: JsonOption = False,
    like_daemon: Annotated[bool, typer.Option("--like-daemon", hidden=True)] = False,
) -> None:
    """Score a model on labelled patients that it never saw, and compare the serving model."""
    from agent.models.promotion import validate_and_promote

    site = open_site(home)
    if like_daemon:  # for the console, where validation.auto_promote applies too
        validate_and_promote(site, site.models.get(model).id)
    else:
        _validate_and_print(site, site.models.get(model).id, as_json=as_json)


@app.command()
def adapt(home: HomeOption, model: ModelId = None, *, as_json: JsonOption = False) -> None:
    """Fit this site's own head and cut points, as a new model, and cross-validate it."""
    from agent.models.adaptation import adapt_model
    from agent.models.held_out_predictions import HeldOutEvaluator

    site = open_site(home)
    held_out = HeldOutEvaluator(site)
    model_id = adapt_model(site, _unrecalled_id(site, model), held_out)
    manifest = site.models.manifest(model_id)
    assert manifest.local_heads
    patients = count_of(manifest.local_heads.patients, "patient")
    devices = list(manifest.local_heads.devices)
    if not as_json:
        say(f"Model {model_id} is model {manifest.parent}, adapted to {patients} here.")
        for device in devices:
            say(f"{device} has a head and cut points of its own.")
    _validate_and_print(
        site,
        model_id,
        as_json=as_json,
        held_out=held_out,
        parent=manifest.parent,
        adapted_devices=devices,
    )


@app.command()
def calibrate(home: HomeOption, model: ModelId = None, *, as_json: JsonOption = False) -> None:
    """Refit cut points and temperature to the site's labels, as a new model, and validate it."""
    from agent.models.lineage import unadapted_ancestor
    from agent.models.validation import calibrate_model

    site = open_site(home)
    parent = unadapted_ancestor(site.models, _unrecalled_id(site, model))
    model_id = calibrate_model(site, parent)
    if not as_json:
        say(f"Model {model_id} is model {parent}, calibrated to this site's labels.")
        for name, each in (("Before", parent), ("Now", model_id)):
            fitted = site.models.manifest(each).calibration_for(None)
            cuts = ", ".join(f"{cut:.2f}" for cut in fitted.cut_points)
            say(f"{name}: cut points {cuts}, temperature {fitted.temperature:.2f}.")
    _validate_and_print(site, model_id, as_json=as_json, parent=parent)


@app.command("operating-point")
def operating_point(
    home: HomeOption,
    model: ModelId = None,
    threshold: Annotated[
        float | None,
        typer.Option(metavar="P", help="Call a breast dense above this probability, such as 0.3."),
    ] = None,
    sensitivity: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE", help="Or choose the threshold with this sensitivity, such as 0.9."
        ),
    ] = None,
    *,
    as_json: JsonOption = False,
) -> None:
    """Compare thresholds for dense (c or d). With an option, make a model that uses one."""
    from agent.models.held_out_predictions import HeldOutEvaluator
    from agent.models.operating_point import OperatingPoints
    from agent.models.operating_point_table import HEADER, operating_point_rows

    if threshold is not None and sensitivity is not None:
        raise typer.BadParameter("Give --threshold or --sensitivity, not both.")
    if not all(0 < each < 1 for each in (threshold, sensitivity) if each is not None):
        raise typer.BadParameter("Give a number between 0 and 1, such as 0.9 for 90%.")
    site = open_site(home)
    makes_model = threshold is not None or sensitivity is not None
    parent = _unrecalled_id(site, model) if makes_model else site.models.get(model).id
    held_out = HeldOutEvaluator(site)
    points = OperatingPoints(site, parent, held_out)
    current = points.predictions.line.threshold
    patients = points.predictions.agreement().patients
    if sensitivity is not None:
        threshold = points.threshold_for_sensitivity(sensitivity)
    if threshold is not None:
        model_id = points.choose(threshold)
        if not as_json:
            say(f"Model {model_id} is model {parent}, with the threshold {threshold:g}.")
        _validate_and_print(
            site, model_id, as_json=as_json, held_out=held_out, parent=parent, threshold=threshold
        )
    elif as_json:
        print_json(
            {"id": parent, "threshold": current, "patients": patients, "points": points.table()}
        )
    else:
        say(f"Model {parent}, on {count_of(patients, 'patient')} that it was not trained on:")
        say("")
        print_table(HEADER, operating_point_rows(points.table(), current))
        say("")
        say("To choose one, add --threshold P, or --sensitivity SHARE.")


@app.command()
def gain(
    home: HomeOption,
    model: ServingId = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The HTML file to write. Default: gain.html in the home."
        ),
    ] = None,
    *,
    as_json: JsonOption = False,
) -> None:
    """Write a report that compares the site's model with one trained on its data alone."""
    from agent.home.layout import GAIN_REPORT
    from agent.models.gain import measure_federation_gain
    from agent.models.gain_report import format_kappa_difference, gain_table_rows, render_gain_page

    if out and (out.is_dir() or not out.parent.is_dir()):
        raise InputError(f"{out} cannot be a file.", "Name a file in a folder that exists.")
    site = open_site(home)
    comparison = measure_federation_gain(
        site, site.models.get(model or site.models.serving_id()).id
    )
    page = out or site.home / GAIN_REPORT
    page.write_bytes(render_gain_page(comparison))
    if as_json:
        print_json({**vars(comparison), "verdict": comparison.verdict, "page": page})
        return
    patients = comparison.model.agreement.patients
    say(f"Model {comparison.id}, on {count_of(patients, 'patient')} that it was not trained on:")
    say("")
    print_table(("", "This model", "Trained alone"), gain_table_rows(comparison))
    say("")
    say(f"The difference in kappa is {format_kappa_difference(comparison)}: {comparison.verdict}.")
    say(f"Wrote the page to {page}.")


def _unrecalled_id(site: "Site", model: str | None) -> str:
    from agent.models.recalls import require_not_recalled

    model_id = site.models.get(model).id
    require_not_recalled(site.models, model_id)
    return model_id


def _validate_and_print(
    site: "Site",
    model_id: str,
    *,
    as_json: bool,
    held_out: "HeldOutEvaluator | None" = None,
    **extra_fields: object,
) -> None:
    from agent.models.validation import validate_model

    report = validate_model(site, model_id, held_out)
    thresholds = site.settings.validation
    entry = site.models.get(model_id)
    objection = (
        site.models.objection(entry, thresholds) if entry.recall else report.objection(thresholds)
    )
    if as_json:
        warnings = report.warnings(thresholds)
        verdict = {"passed": not objection, "objection": objection, "warnings": warnings}
        print_json({"id": model_id, **extra_fields, **verdict, **dict(report)})
    else:
        print_validation(model_id, report, thresholds, objection)


@app.command()
def shadow(
    home: HomeOption,
    model: Annotated[
        str | None,
        typer.Argument(
            metavar="[ID]", help="The model to run in shadow. Without it, only show the comparison."
        ),
    ] = None,
    *,
    stop: Annotated[bool, typer.Option("--stop", help="Stop running the model in shadow.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Run a model on live studies without showing its results, and compare it with those served."""
    from agent.models.shadow import compare_shadow, start_shadow

    if model and stop:
        raise typer.BadParameter("Give an ID or --stop, not both.")
    site = open_site(home)
    previous = site.models.shadow.model_id()
    if model:
        start_shadow(site, site.models.get(model).id)
    model_id = site.models.shadow.stop() if stop else site.models.shadow.model_id()
    if model_id is None:
        raise NotFoundError("No model is in shadow.", "Start with `densa model shadow ID`.")
    comparison = compare_shadow(site.models, site.label_matches, model_id)
    if as_json:
        print_json(comparison)
        return
    print_shadow(comparison)
    if previous and (stop or previous != model_id):
        say(f"Model {previous} is no longer in shadow.")
    if model:
        days = site.settings.dicom.old_after_days
        say(f"It now scores the studies from PACS that are at most {days} days old.")


@app.command()
def tune(home: HomeOption, model: ServingId = None, *, as_json: JsonOption = False) -> None:
    """Select the fastest backend that passes the parity check at this site. It takes minutes."""
    from agent.home.daemon_state import settings_in_use
    from agent.models.backend_selection import run_backend_selection
    from inference.backends.base import CPU
    from inference.parity import MIN_INT8_SPEED_UP, rank_backends

    site = open_site(home)
    model_id = site.models.get(model or site.models.serving_id()).id
    checks = run_backend_selection(site, model_id)
    inference = settings_in_use(site).inference
    configured = inference.backend
    chosen = rank_backends(configured, checks, inference.device)[0]
    if as_json:
        rows = [{**dict(check), "objection": check.objection} for check in checks]
        print_json({"id": model_id, "backend": chosen, "trials": rows})
    else:
        print_parity_checks(checks)
        why = "" if configured == "auto" else ", as inference.backend says"
        say(f"Model {model_id} runs on {chosen} here{why}.")
        if (configured, chosen) == ("auto", CPU):
            say(f"int8 is chosen only if it passes and is {MIN_INT8_SPEED_UP} times as fast.")


@app.command()
def promote(
    model: Annotated[
        str,
        typer.Argument(metavar="ID", help="The model's id, the start of it, or a release's name."),
    ],
    home: HomeOption,
    force: Annotated[
        str | None,
        typer.Option(
            metavar="REASON",
            help="Promote despite the validation or a recall. The reason is audited.",
        ),
    ] = None,
    by: Annotated[str | None, typer.Option(hidden=True)] = None,
    seen: Annotated[str | None, typer.Option(hidden=True)] = None,
) -> None:
    """Make a validated model the serving model, with immediate effect."""
    from agent.models.promotion import promote_model

    site = open_site(home)
    model_id = site.models.get(model).id
    promote_model(site, model_id, force, by or current_user(), seen)
    say(f"Model {model_id} is now the serving model.")
    entry = site.models.get(model_id)
    if entry.recall:
        say("Warning: the coordinator has recalled it.")
    elif entry.job and not entry.release:
        say("Warning: this site knows of no release of it. `densa model fetch` asks again.")
    if not entry.recall and (own := site.models.preferred_form(model_id)) != model_id:
        say(f"Model {own} is the same model with this site's own head.")
    report = entry.validation
    for warning in report.warnings(site.settings.validation) if report else ():
        say(f"Warning: {warning}.")


@app.command()
def rollback(
    home: HomeOption,
    force: Annotated[
        str | None,
        typer.Option(
            metavar="REASON",
            help="Go back even to a recalled or damaged model. The reason is audited.",
        ),
    ] = None,
    *,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only say what a rollback without --force would do.")
    ] = False,
) -> None:
    """Undo the last promotion. Recalled models are passed over."""
    from agent.models.promotion import describe_rollback, roll_back_model
    from agent.models.recalls import way_to_newest_release

    site = open_site(home)
    if dry_run:
        say(describe_rollback(site.models, site.settings.validation))
        return
    rolled_back, *recalled = roll_back_model(site, current_user(), force)
    for model_id in recalled:
        say(f"Model {model_id} is passed over, because of the coordinator's recall.")
    serving = site.models.serving_id()
    say(
        f"Model {serving} is the serving model again."
        if serving
        else "There is no serving model now."
    )
    if (
        not serving
        and site.models.newest_release() != rolled_back
        and (way := way_to_newest_release(site.models, site.settings.validation))
    ):
        say(way)
    if count := len(site.studies.assessed_by(rolled_back)):
        studies = count_of(count, "study still has", "studies still have")
        say(f"{studies} a density from {rolled_back}. See `densa model reassess`.")


@app.command()
def reassess(
    model: Annotated[
        str, typer.Argument(metavar="ID", help="A former serving model, or a release's name.")
    ],
    home: HomeOption,
) -> None:
    """Reassess, with the serving model, the studies whose density came from this model."""
    from agent.models.promotion import reassess_studies

    site = open_site(home)
    models, model_id = site.models, site.models.get(model).id
    former = []
    if models.releases.model_named(model) == model_id:  # a name covers what was made from it
        former = [
            each.id
            for each in models.entries()
            if each.state != "serving"
            and models.has_served(each.id)
            and model_id in models.ancestry(each.id)
        ]
    count = sum(reassess_studies(site, each) for each in former or [model_id])
    studies = count_of(count, "study is", "studies are")
    say(f"{studies} queued. The daemon gives each a new revision.")
