"""The site's settings, in densa.toml."""

import json
import tomllib
from typing import Annotated, Any

import typer

from agent.cli.options import Home, Json, open_site
from agent.terminal import print_json, print_table, say, warn

app = typer.Typer(no_args_is_help=True)

_LIVE = (
    *("policy.", "validation.", "screening.", "results.", "backfill.", "labels."),
    *("dicom.old_after_days", "hl7.encoding", "hl7.accession_field", "hl7.issuer"),
    *("hl7.density_codes", "hl7.algorithms"),
)
_SMALL_COHORT = 10


@app.command()
def show(home: Home, as_json: Json = False) -> None:
    """Print every setting, with the defaults filled in."""
    from agent.home.site import settings_of

    settings = settings_of(home).load().model_dump(mode="json")
    if as_json:
        print_json(settings)
        return
    rows = []
    for section, values in settings.items():
        for key, value in values.items() if isinstance(values, dict) else [("", values)]:
            rows.append(
                (f"{section}.{key}".rstrip("."), None if value is None else json.dumps(value))
            )
    print_table((), rows)


@app.command("set", context_settings={"ignore_unknown_options": True})
def set_(
    name: Annotated[str, typer.Argument(help="Such as policy.min_cohort.")],
    value: Annotated[str, typer.Argument(help="As in TOML. Text needs no quotes.")],
    home: Home,
) -> None:
    """Change one setting, if the result is valid."""
    from agent.home.site import settings_of

    settings = settings_of(home)
    settings.change({name: _typed(value)})
    open_site(home).audit.record("setting_changed", name=name, value=value[:256])
    if name == "policy.min_cohort" and settings.load().policy.min_cohort < _SMALL_COHORT:
        warn("What is computed from so few patients can reveal much about each of them.")
    is_live = name.startswith(_LIVE)
    say(f"Set {name}. It holds from {'now on' if is_live else 'the next start of the daemon'}.")


def _typed(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return text
