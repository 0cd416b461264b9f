"""The site's models: import, validate, promote and roll back."""

from pathlib import Path
from typing import Annotated

import typer

from agent.cli.options import Home, Json, open_site
from agent.terminal import kappa, print_json, print_table, say

app = typer.Typer(no_args_is_help=True)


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
        rows.append(
            (entry.id, entry.state, entry.architecture, data, entry.arrived_at[:16], result)
        )
    print_table(
        ("Model", "State", "Architecture", "Trained on", "Arrived (UTC)", "Kappa here"), rows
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
def validate(
    home: Home,
    model: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Default: the newest.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Score a model on this site's test patients."""
    from agent.workflows.models import validate_model

    site = open_site(home)
    model_id = site.models.get(model).id
    report = validate_model(site, model_id)
    found, objection = report.agreement, report.objection(site.settings.validation)
    if as_json:
        print_json(
            {"id": model_id, "passed": not objection, "objection": objection, **dict(report)}
        )
        return
    say(f"Model {model_id}: linear kappa {kappa(found.kappa)} on {found.patients} test patients.")
    print_table(
        ("Radiologist \\ model", *"abcd"),
        ((name, *row) for name, row in zip("abcd", found.confusion, strict=True)),
    )
    passed = f"It passes. To serve it, run `densa model promote {model_id}`."
    say(f"It does not pass: {objection}." if objection else passed)


@app.command()
def promote(
    model: Annotated[str, typer.Argument(metavar="ID", help="The model's id, or its start.")],
    home: Home,
    force: Annotated[
        str | None, typer.Option(metavar="REASON", help="Overrule validation. It is audited.")
    ] = None,
) -> None:
    """Let a validated model serve, at once."""
    from agent.workflows.models import promote_model

    site = open_site(home)
    model_id = site.models.get(model).id
    promote_model(site, model_id, force)
    say(f"Model {model_id} now serves.")


@app.command()
def rollback(home: Home) -> None:
    """Undo the last promotion."""
    from agent.workflows.models import roll_back_model

    serving = roll_back_model(open_site(home))
    say(f"Model {serving} serves again." if serving else "No model serves now.")
