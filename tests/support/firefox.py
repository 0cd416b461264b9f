"""Debian's Firefox, driven over WebDriver BiDi, which needs no driver program."""

import json
import os
import subprocess
from contextlib import contextmanager
from itertools import count

from websockets.sync.client import connect

from tests.support.daemons import eventually, free_port, system_peer

TAB, ENTER = "\ue004", "\ue007"

# Nothing but the test's own requests: no name is resolved, and nothing runs in the background.
_PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "app.update.auto": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.downloads.enabled": False,
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "browser.search.update": False,
    "browser.newtabpage.enabled": False,
    "browser.topsites.contile.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.blocklist.enabled": False,
    "extensions.getAddons.cache.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "toolkit.telemetry.enabled": False,
    "toolkit.telemetry.server": "",
    "toolkit.telemetry.unified": False,
    "dom.events.testing.asyncClipboard": True,
}
_ENVIRONMENT = {"MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1", "MOZ_CRASHREPORTER_DISABLE": "1"}


class BidiError(Exception):
    pass


class FirefoxTab:
    """``faults`` collects script errors."""

    def __init__(self, socket):
        self._socket, self._ids, self.faults = socket, count(1), []
        self.send("session.new", capabilities={})
        self.send("session.subscribe", events=["log.entryAdded"])
        self.context = self.send("browsingContext.create", type="tab")["context"]

    def send(self, method, **params):
        number = next(self._ids)
        self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(timeout=90))).get("id") != number:
            if message.get("params", {}).get("level") == "error":
                self.faults.append(message["params"]["text"])
        if message["type"] == "error":
            raise BidiError(message["message"])
        return message["result"]

    def command(self, name, **params):
        return self.send(f"browsingContext.{name}", context=self.context, **params)

    def evaluate(self, script):
        """Return a simple value or an element's reference, and None if the page is not ready."""
        target = {"context": self.context}
        try:
            answer = self.send(
                "script.evaluate", expression=script, target=target, awaitPromise=True
            )
        except BidiError:  # the page was replaced meanwhile
            return None
        result = answer.get("result", {})
        return result if result.get("type") == "node" else result.get("value")

    def wait_for(self, script):
        return eventually(lambda: self.evaluate(f"document.readyState == 'complete' && ({script})"))

    def wait_for_text(self, text):
        self.wait_for(f"document.body.innerText.includes({json.dumps(text)})")

    def type(self, text):
        keys = [{"type": kind, "value": key} for key in text for kind in ("keyDown", "keyUp")]
        self._perform("key", keys)

    def click(self, selector):
        find = f"document.querySelector({json.dumps(selector + ':not([aria-disabled])')})"
        element = self.wait_for(find)
        self.evaluate(f"{find}.scrollIntoView({{block: 'nearest'}})")
        origin = {"type": "element", "element": {"sharedId": element["sharedId"]}}
        presses = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._perform(
            "pointer", [{"type": "pointerMove", "x": 0, "y": 0, "origin": origin}, *presses]
        )

    def _perform(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        self.send("input.performActions", context=self.context, actions=[source])


@contextmanager
def firefox(profile):
    program, port = system_peer("firefox-esr", "firefox-esr"), free_port()
    profile.mkdir()
    lines = (f'user_pref("{name}", {json.dumps(value)});' for name, value in _PREFERENCES.items())
    (profile / "user.js").write_text("\n".join(lines))
    log = profile / "output.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [program, "--headless", "--profile", profile, f"--remote-debugging-port={port}"],
            env=os.environ | _ENVIRONMENT | {"HOME": str(profile)},
            stdout=output,
            stderr=output,
        )
    try:
        eventually(lambda: "BiDi listening" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        url = f"ws://127.0.0.1:{port}/session"
        with connect(url, proxy=None, max_size=None, open_timeout=90, ping_interval=None) as socket:
            yield FirefoxTab(socket)
    finally:
        process.terminate()
        process.wait()
