"""Monitor drift: compare each device's recent studies with its reference set."""

from typing import Annotated

import typer

from agent.cli.options import HomeOption, JsonOption, current_user, open_site
from agent.terminal import format_kappa, print_json, print_table, say
from birads.plurals import count_of

app = typer.Typer(no_args_is_help=True)


@app.command()
def show(home: HomeOption, *, as_json: JsonOption = False) -> None:
    """Show each device's categories, distance from the training data, share not assessed, kappa."""
    from agent.health.device_drift import update_device_drift
    from agent.health.drift_metrics import format_category_mix, load_device_drift

    site = open_site(home)
    update_device_drift(site)
    devices = load_device_drift(site.shared_state)
    if as_json:
        print_json(devices)
        return
    if not devices:
        say("No device yet. One appears once a model has scored a recent study from PACS.")
    for device in devices:
        state = "" if device.compares else ", too few to compare yet"
        say(f"{device.title}: {count_of(device.studies, 'study', 'studies')}{state}")
        rows = (
            (
                f"  {name}",
                metrics.studies,
                format_category_mix(metrics),
                metrics.distance and f"{metrics.distance:.2f}",
                None if metrics.not_assessed is None else f"{metrics.not_assessed:.0%}",
                f"{format_kappa(metrics.kappa)} on {metrics.labelled}"
                if metrics.labelled
                else None,
            )
            for name, metrics in (("Reference", device.reference), ("Recent", device.recent))
        )
        print_table(("", "Studies", "a/b/c/d", "Distance", "Not assessed", "Kappa"), rows)
        for alert in device.alerts():
            say(f"  Alert: {alert}")


@app.command()
def reset(
    device: Annotated[
        str,
        typer.Argument(help="The device's manufacturer and model, without its software or kind."),
    ],
    home: HomeOption,
) -> None:
    """Accept a device as it is now: its next studies become its reference set."""
    from agent.health.device_drift import reset_device_reference

    reset_device_reference(open_site(home), device, current_user())
    say("Its alerts are cleared, and its next studies become its reference set.")
