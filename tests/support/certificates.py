"""Certificates for servers on loopback."""

import subprocess

from tests.support.daemons import system_peer


def self_signed(folder, name):
    """Write NAME.pem and NAME.key, and return their paths."""
    command = "req -x509 -newkey rsa:2048 -nodes -addext subjectAltName=IP:127.0.0.1"
    files = ["-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", f"/CN={name}"]
    openssl = system_peer("openssl", "openssl")
    subprocess.run([openssl, *command.split(), *files], cwd=folder, check=True, capture_output=True)
    return folder / f"{name}.pem", folder / f"{name}.key"
