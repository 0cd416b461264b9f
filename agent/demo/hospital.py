"""One of the demo's sites: what its PACS and its administrator would do."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from agent.demo.host import LOOPBACK, Host
from agent.home.site import Site
from agent.terminal import kappa, progress, say
from agent.workflows.status import Status, status_of
from birads.errors import InputError
from birads.split import Split
from coordinator.study.sources import Source
from dicom_bridge.peer import Peer
from dicom_bridge.sender import send_files
from federation.protocol import CONNECTED
from inference.report import Report

SPLIT_KEY = "densa-demo"
PACS = "DEMO_PACS"


class Hospital:
    """It acts only through `densa` commands and the network, and reads the home to see progress."""

    def __init__(self, host: Host, source: Source, out: Path) -> None:
        self.name = source.name
        self.source = source
        self.home = out / "sites" / source.name
        self._host = host
        self._dicom_port, self._http_port = host.free_port(), host.free_port()
        self.densa(
            *("init", "--site", self.name, "--pacs", f"{PACS}@{LOOPBACK}"),
            *("--dicom-port", self._dicom_port, "--http-port", self._http_port),
            *("--split-key", SPLIT_KEY),
        )
        host.start(f"site-{self.name}", "serve", "--home", self.home)
        self.site = Site(self.home)

    def densa(self, *arguments: object) -> str:
        return self._host.run(*arguments, "--home", self.home)

    def status(self) -> Status:
        return status_of(self.site)

    def send(self, files: Sequence[Path]) -> None:
        self._host.wait_for_port(self._http_port)
        node = Peer(self.site.settings.dicom.ae_title, LOOPBACK, self._dicom_port)
        with closing(send_files(files, PACS, node)) as acknowledged:
            for _ in progress(acknowledged, f"Sending to {self.name}", len(files)):
                pass

    def wait_until_ready(self) -> None:
        """Wait until all images are rendered."""
        spool, patience = self.site.spool, 300 + 5 * len(self.source.files)
        self._host.wait_for(f"{self.name}'s images", lambda: not spool.count(), patience)
        if not self.status().studies.labelled:
            raise InputError(
                f"No usable study at {self.name} has an accession number from its labels.csv.",
                "Check the labels, and the files with `densa inspect`.",
            )

    def wait_until_connected(self) -> None:
        def is_connected() -> bool:
            federation = self.status().federation
            return federation is not None and federation.connection == CONNECTED

        self._host.wait_for(f"{self.name} to connect", is_connected)

    def lower_floors(self) -> None:
        patients, settings = self.status().patients, self.site.settings
        sending = [patients[split] for split in (Split.TRAIN, Split.VALIDATION) if patients[split]]
        for setting, floor, have in (
            ("policy.min_cohort", settings.policy.min_cohort, min(sending, default=0)),
            ("validation.min_patients", settings.validation.min_patients, patients[Split.TEST]),
        ):
            if 0 < have < floor:
                self.densa("config", "set", setting, have)
                say(f"  {self.name} is too small for {setting} = {floor}: lowered to {have}.")

    def adopt(self, model_id: str) -> Report:
        """Promote the model once the daemon has validated it, by force if it does not pass.

        A site that has a head of its own has made a newer bundle with that, and takes this one.
        """
        models, patience = self.site.models, 300 + len(self.source.files)
        if all(entry.id != model_id for entry in models.entries()):
            raise InputError(f"The model has not reached {self.name}.", "See the site's log.")
        model_id = models.get(None).id
        self._host.wait_for(
            f"{self.name} to validate", lambda: models.get(model_id).validation, patience
        )
        report = models.get(model_id).validation
        assert report is not None
        found = (
            f"kappa {kappa(report.agreement.kappa)} on {report.agreement.patients} test patients"
        )
        if objection := report.objection(self.site.settings_file.load().validation):
            self.densa("model", "promote", model_id, "--force", "demonstration")
            say(f"  {self.name}: {found}. Promoted with --force, since {objection}.")
        else:
            self.densa("model", "promote", model_id)
            say(f"  {self.name}: {found}. Promoted.")
        return report
