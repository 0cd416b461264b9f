"""The site's models: from their arrival to promotion and rollback."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli import model_export
from agent.cli.model_reports import print_shadow, print_trials, print_validation
from agent.cli.options import Home, Json, ModelId, ServingId, actor, open_site
from agent.terminal import kappa, print_json, print_table, say
from birads.errors import NotFoundError

if TYPE_CHECKING:
    from agent.home.site import Site

app = typer.Typer(no_args_is_help=True)
app.add_typer(model_export.app)


@app.command("list")
def list_(home: Home, as_json: Json = False) -> None:
    """List the models, oldest first."""
    site = open_site(home)
    entries = site.models.entries()
    if as_json:
        print_json(entries)
        return
    if not entries:
        say("No model yet. Take part in a federated job, or run `densa model import BUNDLE`.")
        return
    rows = []
    for entry in entries:
        found = entry.validation.agreement if entry.validation else None
        result = f"{kappa(found.kappa)} on {found.patients} patients" if found else None
        if entry.validation and entry.validation.objection(site.settings.validation):
            result = f"{result}: does not pass"
        data = "phantoms" if entry.phantoms else "mammograms"
        origin = entry.architecture, data, entry.parent, entry.arrived_at[:16]
        rows.append((entry.id, entry.state, *origin, result))
    print_table(
        ("Model", "State", "Architecture", "Trained on", "Parent", "Arrived (UTC)", "Kappa here"),
        rows,
    )


@app.command("import")
def import_(
    bundle: Annotated[Path, typer.Argument(help="A model bundle's folder.")],
    home: Home,
    unsigned: Annotated[
        bool, typer.Option("--unsigned", help="Accept one that our coordinator did not sign.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Take in a bundle. It serves only once it is validated and promoted."""
    from inference.bundle import Bundle

    site = open_site(home)
    membership = site.membership()
    key = membership.bundle_key if membership else None
    model_id = site.models.add(Bundle.read(bundle), key, unsigned)
    if as_json:
        print_json({"id": model_id})
    else:
        say(f"Imported model {model_id}. Next, run `densa model validate {model_id}`.")


@app.command()
def fetch(home: Home, as_json: Json = False) -> None:
    """Take the federation's current model from the coordinator. The daemon does so by itself."""
    from agent.workflows.fetching import fetch_model

    model_id, is_new = fetch_model(open_site(home), repair=True)
    if as_json:
        print_json({"id": model_id, "new": is_new})
    elif is_new:
        say(f"Fetched model {model_id}. Next, run `densa model validate {model_id}`.")
    else:
        say(
            f"This site has model {model_id} already."
            if model_id
            else "No job has made a model yet."
        )


@app.command()
def validate(home: Home, model: ModelId = None, as_json: Json = False) -> None:
    """Score a model on this site's test patients, beside the one that serves."""
    site = open_site(home)
    _validate(site, site.models.get(model).id, as_json)


@app.command()
def calibrate(home: Home, model: ModelId = None, as_json: Json = False) -> None:
    """Refit cut points and temperature to the site's labels, as a new model, and validate it."""
    from agent.workflows.models import calibrate_model

    site = open_site(home)
    parent = site.models.get(model).id
    model_id = calibrate_model(site, parent)
    if not as_json:
        say(f"Model {model_id} is model {parent}, calibrated to this site's labels.")
        for name, each in (("Before", parent), ("Now", model_id)):
            fitted = site.models.bundle(each).manifest.calibration
            cuts = ", ".join(f"{cut:.2f}" for cut in fitted.cut_points)
            say(f"{name}: cut points {cuts}, temperature {fitted.temperature:.2f}.")
    _validate(site, model_id, as_json, parent=parent)


def _validate(site: "Site", model_id: str, as_json: bool, **more: str) -> None:
    from agent.workflows.models import validate_model

    report = validate_model(site, model_id)
    objection = report.objection(site.settings.validation)
    if as_json:
        verdict = {"passed": not objection, "objection": objection}
        print_json({"id": model_id, **more, **verdict, **dict(report)})
    else:
        print_validation(model_id, report, objection)


@app.command()
def shadow(
    home: Home,
    model: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Without it, only compare.")
    ] = None,
    stop: Annotated[bool, typer.Option("--stop", help="End the shadow.")] = False,
    as_json: Json = False,
) -> None:
    """Let a model score live studies unseen, and compare it with what was served."""
    from agent.workflows.shadow import compare_shadow, start_shadow

    if model and stop:
        raise typer.BadParameter("Give an ID or --stop, not both.")
    site = open_site(home)
    earlier = site.models.shadow.model_id()
    if model:
        start_shadow(site, site.models.get(model).id)
    model_id = site.models.shadow.stop() if stop else site.models.shadow.model_id()
    if model_id is None:
        raise NotFoundError("No model is in shadow.", "Start with `densa model shadow ID`.")
    found = compare_shadow(site, model_id)
    if as_json:
        print_json(found)
        return
    print_shadow(found)
    if earlier and (stop or earlier != model_id):
        say(f"Model {earlier} has left the shadow.")
    if model:
        days = site.settings.dicom.old_after_days
        say(f"It now scores the studies from PACS that are at most {days} days old.")


@app.command()
def tune(home: Home, model: ServingId = None, as_json: Json = False) -> None:
    """Put each backend through the parity gate, on this site's studies. It takes minutes."""
    from agent.workflows.tuning import tune_model
    from inference.choosing import preference

    site = open_site(home)
    model_id = site.models.get(model or site.models.serving_id()).id
    trials = tune_model(site, model_id)
    chosen = preference(site.settings.inference.backend, trials)[0]
    if as_json:
        found = [{**dict(each), "objection": each.objection} for each in trials]
        print_json({"id": model_id, "backend": chosen, "trials": found})
    else:
        print_trials(trials)
        why = "" if site.settings.inference.backend == "auto" else ", as inference.backend says"
        say(f"Model {model_id} runs on {chosen} here{why}.")


@app.command()
def promote(
    model: Annotated[str, typer.Argument(metavar="ID", help="The model's id, or its start.")],
    home: Home,
    force: Annotated[
        str | None, typer.Option(metavar="REASON", help="Overrule validation. It is audited.")
    ] = None,
    by: Annotated[str | None, typer.Option(hidden=True)] = None,
) -> None:
    """Let a validated model serve, at once."""
    from agent.workflows.models import promote_model

    site = open_site(home)
    model_id = site.models.get(model).id
    promote_model(site, model_id, force, by or actor())
    say(f"Model {model_id} now serves.")


@app.command()
def rollback(home: Home) -> None:
    """Undo the last promotion."""
    from agent.workflows.models import roll_back_model

    site = open_site(home)
    undone, serving = site.models.serving_id(), roll_back_model(site, actor())
    say(f"Model {serving} serves again." if serving else "No model serves now.")
    if count := len(site.studies.assessed_by(undone or "")):
        say(f"{count} studies keep their density from {undone}. See `densa model reassess`.")


@app.command()
def reassess(
    model: Annotated[str, typer.Argument(metavar="ID", help="A model that no longer serves.")],
    home: Home,
) -> None:
    """Let the serving model score the studies that have their density from this one."""
    from agent.workflows.models import reassess_studies

    site = open_site(home)
    count = reassess_studies(site, site.models.get(model).id)
    say(f"{count} studies are queued. The daemon gives each a new revision.")
