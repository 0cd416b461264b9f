"""The demo's steps, in the order in which a federation would take them."""

import time
from collections.abc import Sequence
from contextlib import suppress
from math import inf
from pathlib import Path
from urllib.parse import urlencode

from agent.demo import phantoms
from agent.demo.demo_site import PACS, DemoSite, pin_rosters
from agent.demo.processes import LOOPBACK, DemoProcesses
from agent.demo.summary import DemoSiteOutcome, print_summary
from agent.demo.workspace import demo_workspace
from agent.demo.workstation import query_studies_over_rest
from agent.terminal import format_kappa, say, warn
from birads.errors import InputError
from birads.plurals import count_of
from experiments.site_folders import SiteFolder, find_site_folders
from federation.job import load_job
from inference.bundle import Bundle
from store import files


def run_demo(
    data: Path | None, job: str, out: Path | None, *, stay: bool, weights: Sequence[Path]
) -> None:
    loaded_job = load_job(job)
    is_pretrained = loaded_job.weights == "imagenet"
    if not loaded_job.is_density:
        raise InputError("This job makes no density model.", "Use `densa study`, or another job.")
    if weights and not (is_pretrained or loaded_job.companion):
        raise InputError("This job starts from no published weights.", "Leave --weights out.")
    sources = find_site_folders(data) if data else None
    try:
        with demo_workspace(out) as folder, DemoProcesses(folder / "logs") as processes:
            demo = _Demo(processes, folder, job)
            demo.prepare_coordinator(is_pretrained=is_pretrained, weights=weights)
            demo.enroll(sources or demo.draw_phantoms())
            if stay:
                demo.add_console_accounts()
            demo.send_data(shares_heads=loaded_job.is_personal)
            demo.evaluate(demo.train())
            if stay:
                demo.stay()
    except KeyboardInterrupt:
        warn("Interrupted. All of the demo's processes have ended.")
        raise


class _Demo:
    def __init__(self, processes: DemoProcesses, out: Path, job: str) -> None:
        self._processes = processes
        self._out = out
        self._job = job
        self._coordinator_home = out / "coordinator"
        self._port, self._console_port = processes.free_port(), processes.free_port()
        self._passwords: dict[Path, str] = {}
        self._sites: list[DemoSite] = []
        self._later: dict[str, SiteFolder] = {}
        self._late_site: SiteFolder | None = None
        self._has_visitor = False
        self._started = time.monotonic()
        say(f"The homes, logs and model go to {out}")

    def prepare_coordinator(self, *, is_pretrained: bool, weights: Sequence[Path]) -> None:
        self._coordinator("init", "--address", f"{LOOPBACK}:{self._port}")
        if is_pretrained or weights:
            self._step("Fetching the published weights")
            self._coordinator("weights", self._job, *(f"--file={file}" for file in weights))
        self._processes.start(
            "coordinator", "coordinator", "serve", "--home", self._coordinator_home
        )

    def draw_phantoms(self) -> list[SiteFolder]:
        self._step("Drawing synthetic phantoms, with a different scanner for each site")
        first, later, late = (self._out / "phantoms" / name for name in ("first", "later", "late"))
        for site in phantoms.SITES:
            phantoms.write_phantom_site(site, first / site.name)
            phantoms.write_phantom_site(site, later / site.name, later=True)
        phantoms.write_phantom_site(phantoms.LATE_SITE, late / phantoms.LATE_SITE.name)
        self._later = {source.name: source for source in find_site_folders(later)}
        (self._late_site,) = find_site_folders(late)
        return find_site_folders(first)

    def enroll(self, sources: list[SiteFolder]) -> None:
        self._step("1/6 Starting the sites, and enrolling each by invitation")
        self._sites = [DemoSite(self._processes, source, self._out) for source in sources]
        self._processes.wait_for_port(self._port)
        for enrolled in [each.submit("enroll", self._invite(each)) for each in self._sites]:
            say(f"  {enrolled.result()}")
        if len(self._sites) > 1:
            fingerprint = pin_rosters(self._sites)
            say(f"  All sites see the roster {fingerprint}, and pin it for secure aggregation.")

    def send_data(self, *, shares_heads: bool) -> None:
        self._step(
            "2/6 Sending the images by DICOM C-STORE, importing the labels, accepting the policy"
        )
        for site in self._sites:
            site.send_and_label(site.source)
        for site in self._sites:
            site.wait_until_ready()
            sent, labelled = len(site.source.files), site.status().studies.labelled
            say(f"  {site.name}: Sent {sent} images. {labelled} studies have a label.")
            for reason, count in site.status().images.set_aside.items():
                say(f"  {site.name} set {count_of(count, 'image')} aside: {reason}.")
            site.lower_min_cohort()
            if not self._later:
                site.lower_min_patients()
            if shares_heads:
                site.densa("config", "set", "policy.share_head", "true")
                say(f"  {site.name} allows its own head to be sent, for the ensemble.")
            site.densa("policy", "accept")
        for site in self._sites:
            site.wait_until_connected()

    def train(self) -> str:
        self._step("3/6 Training over Flower, with TLS and node authentication")
        for line in self._processes.follow(
            "coordinator", "run", self._job, "--home", self._coordinator_home
        ):
            say(f"  {self._elapsed()} {line}")
        (model_folder,) = self._coordinator_home.glob("jobs/*/model")
        bundle = Bundle.read(model_folder)
        files.write_folder(self._out / "model", bundle.files)
        return bundle.manifest.id

    def evaluate(self, model_id: str) -> None:
        self._step("4/6 Validating each site's model on patients that it never saw")
        if self._late_site:
            self._bring_new_patients(self._late_site, model_id)
        reports = {site.name: site.promote_if_passed(model_id) for site in self._sites}
        self._step("5/6 Reading densities over REST")
        serving = [each for each in self._sites if each.has_serving_model()]
        gains = {each: each.submit("model", "gain", "--json") for each in self._sites}
        if serving:
            largest = max(serving, key=lambda site: len(site.source.files))
            token = largest.densa("token", "create", "workstation")
            query_studies_over_rest(self._processes, largest, token, self._out / "new-study")
        else:
            say('  No site has a serving model, so each answers "not assessed".')
        self._step("6/6 Comparing each site's model with one that it trains alone")
        outcomes = {
            each.name: DemoSiteOutcome(each.status(), reports[each.name], each.gain(printed))
            for each, printed in gains.items()
        }
        say("")
        print_summary(outcomes)
        say("")
        say(f"The model is in {self._out / 'model'}")

    def _bring_new_patients(self, late_site: SiteFolder, model_id: str) -> None:
        say(f"  {phantoms.LATER_PATIENTS} new patients are examined and labelled at each site.")
        say(f"  {late_site.name} joins after the job, with synthetic 2D images from a new scanner.")
        say("  Each site adapts the model to all its labels.")
        late = DemoSite(self._processes, late_site, self._out)
        adapting = []
        if self._has_visitor:
            self._add_visitor(late.home)
        enrolled = late.submit("enroll", self._invite(late))
        for site in self._sites:
            site.wait_until_validated(model_id)
            site.send_and_label(self._later[site.name])
            site.wait_until_ready()
            adapting.append(site.submit("model", "adapt"))
        self._sites.append(late)
        late.send_and_label(late_site)
        enrolled.result()
        late.densa("policy", "accept")
        late.densa("model", "fetch")
        late.wait_until_ready()
        late.densa("model", "adapt")
        for adapted in adapting:
            adapted.result()
        if before := late.wait_until_validated(model_id)[1].before:
            say(f"  {late.name}: kappa {format_kappa(before.agreement.kappa)} before it adapts.")

    def stay(self) -> None:
        if self._late_site:
            pin_rosters(self._sites)
        say("")
        self._processes.run(
            "config", "set", "http.port", self._console_port, "--home", self._coordinator_home
        )
        self._add_visitor(self._coordinator_home)
        self._processes.wait_for_port(self._console_port)
        say(f"The coordinator: --home {self._coordinator_home}")
        self._print_console(f"http://{LOOPBACK}:{self._console_port}", self._coordinator_home)
        for site in self._sites:
            status, token = site.status(), site.densa("token", "create", "visitor")
            say("")
            say(f"{site.name}: --home {site.home}")
            self._print_console(status.http, site.home)
            for line in site.stores.worklist.lines(1):
                link = urlencode(
                    {"accession": line.accession} if line.accession else {"uid": line.uid}
                )
                say(f"  Study    {status.http}/console/study?{link}")
            say(f"  DICOM    {status.dicom}, from the AE title {PACS}")
            say(f"  REST     curl -H 'Authorization: Bearer {token}' {status.http}/v1/models")
        with suppress(KeyboardInterrupt):
            say("The sites stay up until Ctrl-C.")
            self._processes.wait_for("Ctrl-C", lambda: False, inf)

    def add_console_accounts(self) -> None:
        """Call this before images are sent: names are kept only if the console has an account."""
        self._has_visitor = True
        for site in self._sites:
            self._add_visitor(site.home)

    def _add_visitor(self, home: Path) -> None:
        add = ("user", "add", "visitor", "--role", "operator")
        self._passwords[home] = self._processes.run(*add, "--home", home)

    def _print_console(self, url: str, home: Path) -> None:
        say(f"  Console  {url}/console/ as visitor, with the password {self._passwords[home]}")

    def _invite(self, site: DemoSite) -> str:
        return self._coordinator("invite", site.name)

    def _coordinator(self, *arguments: object) -> str:
        return self._processes.run("coordinator", *arguments, "--home", self._coordinator_home)

    def _step(self, title: str) -> None:
        say("")
        say(f"{self._elapsed()} {title}")

    def _elapsed(self) -> str:
        minutes, seconds = divmod(round(time.monotonic() - self._started), 60)
        return f"[{minutes}:{seconds:02d}]"
