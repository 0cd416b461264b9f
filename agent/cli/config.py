"""Show and change the settings in densa.toml or coordinator.toml."""

import json
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from agent.cli.options import HomeOption, JsonOption, current_user, open_home
from agent.cli.policy import try_to_notify
from agent.terminal import print_json, print_table, say, warn
from birads.errors import InputError

app = typer.Typer(no_args_is_help=True)

_SMALL_COHORT = 10


@app.command()
def show(home: HomeOption, *, as_json: JsonOption = False) -> None:
    """Print every setting, with the defaults filled in."""
    from agent.home.settings.schema import shown_settings
    from agent.home.site_or_coordinator import home_settings_file

    settings = shown_settings(home_settings_file(home).load())
    if as_json:
        print_json(settings)
        return
    rows = []
    for section, values in settings.items():
        if isinstance(values, dict):
            rows += [(f"{section}.{key}", _format_value(value)) for key, value in values.items()]
        else:
            rows.append((section, _format_value(values)))
    print_table((), rows)


@app.command("set", context_settings={"ignore_unknown_options": True})
def set_(
    name: Annotated[str, typer.Argument(help="Such as policy.min_cohort.")],
    value: Annotated[str, typer.Argument(help="A TOML value. Text needs no quotes.")],
    home: HomeOption,
) -> None:
    """Change one setting. An invalid value is refused."""
    change_settings(home, {name: _parse_toml_value(value)}, by=current_user())


def change_settings(home: Path, changes: Mapping[str, Any], *, by: str) -> None:
    """Check, audit and save the changes together, and warn of their effects. None unsets a key."""
    from agent.home.settings.file import flattened
    from agent.home.settings.schema import without_password
    from agent.home.settings.types import SECRET_FILE_SETTINGS
    from agent.home.site import Site
    from agent.home.site_or_coordinator import home_settings_file
    from agent.participation.job_approval import policy_acceptance_problem
    from agent.participation.policy_notice import reports_to_coordinator

    try:
        opened = open_home(home)
    except InputError:  # the file is invalid, and this change may be the fix
        home_settings_file(home).change(changes)
        opened = open_home(home)
    is_policy = any(name.startswith("policy") for name in changes)
    was_reporting = isinstance(opened, Site) and is_policy and reports_to_coordinator(opened)
    opened.settings_file.changed(changes)  # validate them before they are audited
    values = flattened(changes)
    if job := values.get("retraining.job"):
        from coordinator.retraining import read_retraining_job

        read_retraining_job(job, opened.home)
    for name, value in changes.items():
        text = value if isinstance(value, str) else json.dumps(value, default=str)
        names_secret = any(flattened({name: value}).get(each) for each in SECRET_FILE_SETTINGS)
        is_hidden = names_secret or "test_patient_ids" in name + text
        audited = "..." if is_hidden else without_password(text)[:256]
        opened.audit.record("setting_changed", name=name, value=audited, by=by)
    opened.settings_file.change(changes)
    for name in changes:
        is_later = opened.settings.needs_restart(name)
        when = "when the daemon is next started" if is_later else "at once"
        say(f"{'Unset' if changes[name] is None else 'Set'} {name}. It takes effect {when}.")
    if isinstance(opened, Site) and is_policy:
        if "policy.min_cohort" in values and opened.settings.policy.min_cohort < _SMALL_COHORT:
            warn("What is computed from so few patients can reveal much about each of them.")
        if opened.approvals.acceptance() and (problem := policy_acceptance_problem(opened)):
            warn(f"{problem} To accept it, run `densa policy accept`.")
            if was_reporting and opened.settings.policy.share_fleet_report:
                try_to_notify(opened)
    for key, exists in (
        ("backup.destination", os.path.isdir),
        ("backup.passphrase_file", os.path.isfile),
    ):
        if (path := values.get(key)) and not exists(path):
            warn(f"This user finds no {path}. Routine backups fail until it is there.")
    for key in SECRET_FILE_SETTINGS:
        if path := values.get(key):
            warn_of_missing_secret_file(key, opened.home / path)
    if days := values.get("retention.days"):
        warn(
            "Within the hour, the daemon deletes every study that it received more than "
            f"{days} days ago."
        )


def warn_of_missing_secret_file(setting: str, path: Path) -> None:
    if not os.path.isfile(path):  # noqa: PTH113  Path.is_file raises for a long token
        warn(
            f"This user finds no file at {setting}. It takes the path of a file that holds the "
            "secret, and not the secret itself."
        )


def _format_value(value: object) -> str | None:
    return None if value is None else json.dumps(value)


def _parse_toml_value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return text
