"""`densa doctor`: check a site or a coordinator."""

from typing import Annotated

import typer

from agent.cli.options import HomeOption, JsonOption, open_site
from agent.terminal import print_json, say

app = typer.Typer()


@app.command()
def doctor(
    home: HomeOption,
    *,
    deep: Annotated[
        bool, typer.Option("--deep", help="Also read every rendered image, and a large database.")
    ] = False,
    pacs: Annotated[bool, typer.Option("--pacs", help="Only call the PACS.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Check the settings, the host and the network peers, and say how to fix each problem."""
    from agent.health.doctor.checks import run_doctor_checks, run_pacs_checks

    findings = []
    for finding in run_pacs_checks(open_site(home)) if pacs else run_doctor_checks(home, deep=deep):
        findings.append(finding)
        if not as_json:
            say(f"{finding.state:8} {finding.check:13} {finding.text}")
            if finding.remedy:
                say(f"{'':22} {finding.remedy}")
    if as_json:
        print_json(findings)
    elif any(finding.check == "pictures_damaged" for finding in findings):
        site = open_site(home)
        studies = filter(None, map(site.studies.get, site.pictures.damaged_studies()))
        numbers = " ".join(study.accession or study.uid for study in studies)
        say(f"Studies with a damaged picture: {numbers}")
    raise typer.Exit(1 if any(finding.state == "failed" for finding in findings) else 0)
