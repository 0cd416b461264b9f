"""Real DICOM peers on loopback: DCMTK's tools, dicom3tools and Orthanc."""

import json
import os
import subprocess
from io import BytesIO
from pathlib import Path

import httpx
import pydicom
import pytest

from tests.support.daemons import eventually, free_port, is_open, system_peer


def dcmtk_command(program, running, *arguments, calling="PACS", called="DENSA"):
    titles = ["-aet", calling, "-aec", called]
    return [
        system_peer(program, "dcmtk"),
        *titles,
        "127.0.0.1",
        f"{running.dicom_port}",
        *arguments,
    ]


def dcmtk(program, running, *arguments, **titles):
    command = dcmtk_command(program, running, *arguments, **titles)
    return subprocess.run(command, capture_output=True, text=True, errors="replace")


def faults(dataset, folder):
    """The errors that dciodvfy finds, and whatever DCMTK's reader of reports has to say."""
    path = folder / "checked.dcm"
    dataset.save_as(path, enforce_file_format=True)
    options = {"capture_output": True, "text": True, "errors": "replace"}
    lines = subprocess.run([system_peer("dciodvfy", "dicom3tools"), path], **options).stderr
    assert "SCImage" in lines or "SR" in lines, lines
    found = [line for line in lines.splitlines() if "Error" in line]
    if dataset.Modality == "SR":
        lines = subprocess.run([system_peer("dsrdump", "dcmtk"), path], **options).stderr
        found += [line for line in lines.splitlines() if line.startswith(("E:", "F:"))]
    return found


class Orthanc:
    def __init__(self, folder, **options):
        self.folder, self.port, self._http_port = folder, free_port(), free_port()
        self.address = f"ORTHANC@127.0.0.1:{self.port}"
        self.http = httpx.Client(
            base_url=f"http://127.0.0.1:{self._http_port}", timeout=60, trust_env=False
        )
        self.options = {
            "StorageDirectory": str(folder),
            "IndexDirectory": str(folder),
            "HttpPort": self._http_port,
            "DicomPort": self.port,
            "DicomAet": "ORTHANC",
            "RemoteAccessAllowed": False,
            "DicomModalitiesInDatabase": True,
            "OverwriteInstances": True,
            **options,
        }

    def start(self):
        self.folder.mkdir(exist_ok=True)
        (self.folder / "orthanc.json").write_text(json.dumps(self.options))
        with (self.folder / "log").open("a") as log:
            command = [system_peer("Orthanc", "orthanc"), self.folder / "orthanc.json"]
            environment = os.environ | {"TCP_NODELAY": "1"}
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
        eventually(lambda: is_open(self._http_port) or self.process.poll() is not None)
        assert self.process.poll() is None, (self.folder / "log").read_text()
        return self

    def stop(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def introduce(self, running):
        entry = {"AET": "DENSA", "Host": "127.0.0.1", "Port": running.dicom_port}
        self.http.put("/modalities/densa", json=entry).raise_for_status()

    def upload(self, images):
        for image in images:
            file = BytesIO()
            image.save_as(file, enforce_file_format=True)
            self.http.post("/instances", content=file.getvalue()).raise_for_status()

    def objects(self, **query):
        found = self.http.post("/tools/find", json={"Level": "Instance", "Query": query}).json()
        files = (self.http.get(f"/instances/{each}/file").content for each in found)
        datasets = (pydicom.dcmread(BytesIO(file)) for file in files)
        return sorted(datasets, key=lambda each: each.get("SeriesNumber", 0))

    def results(self, accession, count):
        """Reports first, then summaries, each by revision."""

        def arrived():
            found = self.objects(AccessionNumber=accession, Manufacturer="Densa")
            return len(found) >= count and found

        return eventually(arrived)


class DicomWebOrthanc(Orthanc):
    """An Orthanc that speaks only DICOMweb."""

    def __init__(self, folder, **options):
        plugin = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
        if not plugin.exists():
            (pytest.fail if os.environ.get("CI") else pytest.skip)("orthanc-dicomweb is absent")
        super().__init__(
            folder, Plugins=[str(plugin)], DicomServerEnabled=False, DicomWeb={}, **options
        )
        self.address = f"{self.http.base_url}/dicom-web"

    def send(self, accession, url, token):
        """Have it send a study by STOW-RS, and return its own report of that."""
        server = {"Url": f"{url}/", "HttpHeaders": {"Authorization": f"Bearer {token}"}}
        self.http.put("/dicom-web/servers/densa", json=server).raise_for_status()
        query = {"Level": "Study", "Query": {"AccessionNumber": accession}}
        studies = self.http.post("/tools/find", json=query).json()
        return self.http.post("/dicom-web/servers/densa/stow", json={"Resources": studies})
