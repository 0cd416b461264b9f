"""The daemon is killed while instances arrive by STOW-RS."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice

import httpx
import pytest

from tests.faults.deployment import Hospital, eventually
from tests.support.dicomweb import RELATED, multipart, part
from tests.support.images import copies, today

pytestmark = pytest.mark.faults


def test_every_acknowledged_image_is_there_and_no_part_of_another(tmp_path):
    image, acknowledged = today()[0], []

    def keep_sending(name):
        images = copies(image, 100_000, name)
        with suppress(httpx.TransportError):
            while True:
                body = multipart(islice(images, 2))
                answer = site.http.post("/dicomweb/studies", content=body, headers=RELATED)
                assert answer.status_code == 200
                stored = answer.json()["00081199"]["Value"]
                acknowledged.extend(each["00081155"]["Value"][0] for each in stored)

    def stall(killed):
        def half_an_image():
            yield part(image)[:-1000]
            killed.wait()

        with suppress(httpx.TransportError):
            site.http.post("/dicomweb/studies", content=half_an_image(), headers=RELATED)

    with Hospital(tmp_path / "home", dicom__enabled=False) as site, ThreadPoolExecutor(3) as pool:
        for number in range(2):
            killed, enough = threading.Event(), len(acknowledged) + 12
            senders = [pool.submit(stall, killed)]
            try:
                eventually(lambda: any(site.site.scratch.iterdir()))
                senders += [pool.submit(keep_sending, f"{name}{number}-") for name in "AB"]
                eventually(lambda enough=enough: len(acknowledged) >= enough)
            finally:
                site.kill()
                killed.set()
            for sender in senders:
                sender.result()
            site.start()
        eventually(lambda: not site.site.spool.count())
        rows = site.site.db.rows("SELECT sop_uid, reason FROM images")
        assert {*acknowledged} <= {row["sop_uid"] for row in rows}
        assert {row["reason"] for row in rows} == {None}
        assert image.SOPInstanceUID not in {row["sop_uid"] for row in rows}
        assert not any(site.site.scratch.iterdir())
