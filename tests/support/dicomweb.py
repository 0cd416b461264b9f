"""Bodies for STOW-RS, and a small DICOMweb archive whose answers a test chooses."""

import email
import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from urllib.parse import parse_qsl, urlsplit

import pydicom

RELATED = {"Content-Type": 'multipart/related; type="application/dicom"; boundary=frontier'}
DICOM_JSON = {"Content-Type": "application/dicom+json; charset=utf-8"}
CLOSING = b"--frontier--\r\n"
HANG_UP = (None, {}, b"")


def encoded(image):
    file = BytesIO()
    image.save_as(file, enforce_file_format=True)
    return file.getvalue()


def part(content):
    content = content if isinstance(content, bytes) else encoded(content)
    return b"--frontier\r\nContent-Type: application/dicom\r\n\r\n" + content + b"\r\n"


def multipart(contents):
    return b"".join(map(part, contents)) + CLOSING


def store_answer(status, image, failure=None):
    item = {"00081155": {"vr": "UI", "Value": [image.SOPInstanceUID]}}
    if failure:
        item["00081197"] = {"vr": "US", "Value": [failure]}
    sequence = {"00081198" if failure else "00081199": {"vr": "SQ", "Value": [item]}}
    return status, DICOM_JSON, json.dumps(sequence).encode()


@dataclass
class Request:
    path: str
    query: dict
    headers: Message
    body: bytes

    @property
    def image(self):
        """What a STOW-RS request carries."""
        head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
        (only,) = email.message_from_bytes(head + self.body).get_payload()
        return pydicom.dcmread(BytesIO(only.get_payload(decode=True)))


class MockArchive:
    """Like Azure's, it refuses to match a time or a wildcard, and pages its matches.

    ``answer`` may return a status, headers and a body in place of the usual ones. With ``tokens``,
    it takes only the last of them, and its /token issues a new one.
    """

    def __init__(self):
        self.images, self.requests, self.stored, self.tokens = [], [], [], []
        self.page, self.has_offset, self.lifetime = 200, True, 3600
        self.answer = lambda request: None

    def respond(self, request):
        self.requests.append(request)
        if answer := self.answer(request):
            return answer
        if request.path == "/token":
            self.tokens.append(f"issued-{len(self.tokens)}")
            token = {"access_token": self.tokens[-1], "expires_in": self.lifetime}
            return 200, {"Content-Type": "application/json"}, json.dumps(token).encode()
        if self.tokens and request.headers["Authorization"] != f"Bearer {self.tokens[-1]}":
            return 401, {}, b""
        if request.body:
            self.stored.append(request.image)
            return store_answer(200, request.image)
        names = request.path.split("/")[2:]
        keys = dict(zip(("StudyInstanceUID", "SeriesInstanceUID"), names[1::2], strict=False))
        images = [each for each in self.images if all(each[k].value == keys[k] for k in keys)]
        if len(names) % 2:
            return self._search(images, names[-1], request.query)
        return 200, RELATED, multipart(images)

    def _search(self, images, level, query):
        if {"StudyTime", "PatientID"} & {*query} or int(query["limit"]) > 200:
            return 400, {}, b""
        days = query.get("StudyDate", "0-9").split("-")
        unique = {"studies": "Study", "series": "Series", "instances": "SOP"}[level] + "InstanceUID"
        matches = {
            each[unique].value: each
            for each in images
            if days[0] <= each.StudyDate <= days[-1]
            and all(
                query.get(key) in (None, each[key].value)
                for key in ("AccessionNumber", "StudyInstanceUID")
            )
        }
        start = int(query.get("offset", 0)) if self.has_offset else 0
        page = [*matches.values()][start:][: min(self.page, int(query["limit"]))]
        keys = (unique, "StudyDate", "AccessionNumber", "PatientID", "SOPClassUID")
        body = [
            {each[key].tag.json_key: each[key].to_json_dict(None, 0) for key in keys}
            for each in page
        ]
        return (200, DICOM_JSON, json.dumps(body).encode()) if body else (204, {}, b"")


@contextmanager
def mock_archive(tls=None):
    archive = MockArchive()

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            url, length = urlsplit(self.path), int(self.headers.get("Content-Length", 0))
            if len(body := self.rfile.read(length)) < length:
                return
            request = Request(url.path, dict(parse_qsl(url.query)), self.headers, body)
            status, headers, content = archive.respond(request)
            if status:
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                with suppress(ConnectionError):
                    self.wfile.write(content)

        do_GET = do_POST = answer  # noqa: N815

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        archive.origin = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        archive.url = f"{archive.origin}/v2"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield archive
        finally:
            server.shutdown()
