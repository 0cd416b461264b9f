"""Keys that rotate, leaving, proxies, and limits on guessing."""

import subprocess
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from agent.daemon.clock_monitor import SiteClockMonitor
from agent.health.alerts import site_alerts
from agent.home import clock
from agent.participation.disclosure_control import SiteDisclosureControl
from agent.participation.enrollment import (
    join_federation,
    open_coordinator_client,
    renew_keys_if_due,
    rotate_site_key,
)
from birads.dates import booted_at
from birads.errors import DensaError, RefusedError
from coordinator.key_rotation import rotate_certificate_authority
from enrollment import throttle
from enrollment.coordinator_client import pinned_tls_context
from enrollment.invitation import Invitation
from enrollment.keys import load_key, public_pem
from enrollment.scopes import TokenScope
from enrollment.site_enrollment import EnrolledSiteClient
from federation.job import make_job
from federation.outbound_gate import OutboundGate
from federation.protocol import CONNECTED, OutputKind, Task
from federation.refusals import TaskRefusal
from store.database import timestamp
from tests.support.daemons import densa_in_process, eventually, free_port, is_open, system_peer
from tests.support.traces import holders


@pytest.fixture
def member(gateway, site):
    join_federation(site, gateway.invite("north"))
    return site


def _key(site):
    return load_key(site.keys / site.membership().key_file)


def _rotate_certificate_authority(gateway):
    rotate_certificate_authority(gateway.coordinator)
    assert gateway.coordinator.authority.is_renewal_due()
    gateway.coordinator.authority.issue_server_certificate("127.0.0.1")
    gateway.reload()


def test_an_old_key_is_replaced_without_an_invitation_and_stops_working(gateway, member):
    old = _key(member)
    renew_keys_if_due(member)
    assert public_pem(_key(member)) == public_pem(old)
    long_ago = datetime.now(UTC) - timedelta(days=375)
    member.membership().model_copy(update={"key_made_at": long_ago}).save(member.keys)
    assert any("The site's key expires" in each.problem for each in site_alerts(member))
    renew_keys_if_due(member)
    with gateway.client(_key(member)) as new, gateway.client(old) as earlier:
        assert (new[0], "turned this site away" in earlier[0]) == (CONNECTED, True)
    assert gateway.coordinator.audit.entries("site_refused")[0]["details"]["site"] == "north"
    secret = (member.keys / member.membership().key_file).read_text().splitlines()[1]
    assert (len(holders(member.keys, secret)), holders(gateway.coordinator.home, secret)) == (1, [])


@pytest.mark.parametrize("is_working", [True, False])
def test_a_due_key_waits_for_the_end_of_a_job_but_not_until_it_alerts(member, is_working):
    def is_replaced_at(days):
        made_at, old = datetime.now(UTC) - timedelta(days), public_pem(_key(member))
        member.membership().model_copy(update={"key_made_at": made_at}).save(member.keys)
        assert not any("The site's key" in each.problem for each in site_alerts(member))
        renew_keys_if_due(member)
        return public_pem(_key(member)) != old

    control = SiteDisclosureControl(member)
    gate = OutboundGate(lambda: member.settings.policy, member.audit, control)
    task = Task(job_id="a" * 12, job=make_job({}), round=0, wants=OutputKind.RECEIPT, split=None)
    assert is_replaced_at(366)
    with ExitStack() as stack:
        if is_working:
            stack.enter_context(control.working(task))
        else:
            gate.refuse(task, TaskRefusal.FAILED)
        assert [is_replaced_at(days) for days in (366, 369, 371)] == [False, False, True]
    member.db.execute(
        "UPDATE audit SET at = ?", [timestamp(datetime.now(UTC) - timedelta(hours=2))]
    )
    assert is_replaced_at(366)


def test_a_rotation_survives_a_lost_answer_and_a_restored_coordinator(gateway, member, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(EnrolledSiteClient, "_save", lambda *_, **__: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            rotate_site_key(member)
    first = public_pem(_key(member))
    renew_keys_if_due(member)
    assert [e.public_key for e in gateway.coordinator.sites.active()] == [public_pem(_key(member))]
    gateway.coordinator.db.execute("UPDATE sites SET public_key = ?", [first])
    gateway.coordinator.db.execute("DELETE FROM retired_keys")
    renew_keys_if_due(member)
    assert gateway.coordinator.sites.active()[0].public_key == public_pem(_key(member)) != first


def test_a_site_that_was_away_follows_two_rotations_of_the_certificate_authority(gateway, member):
    old, authority = member.membership(), gateway.coordinator.authority
    stale = [each.read_bytes() for each in authority.issue_server_certificate("127.0.0.1")]
    for _ in range(2):
        _rotate_certificate_authority(gateway)
    renew_keys_if_due(member)
    now = member.membership()
    assert now.authority == authority.certificate() != old.authority
    assert now.bundle_key == public_pem(authority.bundle_key()) != old.bundle_key
    with open_coordinator_client(member) as again:
        assert again.offer().id is None
    for name, content in zip(("server.crt", "server.key"), stale, strict=True):
        (gateway.coordinator.keys / name).write_bytes(content)
    gateway.reload()
    with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
        httpx.get(f"https://{now.address}/healthz", verify=pinned_tls_context(now.authority))


def test_a_site_leaves_and_can_be_invited_again(gateway, member):
    densa_in_process("leave", "--home", member.home)
    assert (member.membership(), list(member.keys.glob("site-*"))) == (None, [])
    assert (gateway.coordinator.sites.all()[0].has_left, gateway.fleet.enrolled()) == (True, [])
    assert join_federation(member, gateway.invite("north")).site == "north"


def test_everything_goes_through_a_proxy_whose_password_is_never_shown(gateway, site, tmp_path):
    port, home = free_port(), ("--home", site.home)
    lines = [
        f"Port {port}",
        "Listen 127.0.0.1",
        f"ConnectPort {gateway.port}",
        "BasicAuth me s3cr3t",
    ]
    (tmp_path / "proxy.conf").write_text("\n".join(lines) + "\n")
    command = [system_peer("tinyproxy", "tinyproxy-bin"), "-d", "-c", tmp_path / "proxy.conf"]
    url, invitation = f"http://me:s3cr3t@127.0.0.1:{port}", gateway.invite("test")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as proxy:
        try:
            eventually(lambda: is_open(port))
            site.settings_file.change({"federation.proxy": url.replace("s3cr3t", "wrong")})
            with pytest.raises(DensaError, match=r"federation\.proxy"):
                join_federation(site, invitation)
            densa_in_process("enroll", invitation, "--proxy", url, *home)
            with gateway.client(_key(site), proxy=url) as states:
                assert states == [CONNECTED]
        finally:
            proxy.terminate()
        assert proxy.stdout.read().count(f"CONNECT 127.0.0.1:{gateway.port}") >= 3
    assert "s3cr3t" not in densa_in_process("config", "show", *home).stdout + str(
        site.audit.entries()
    )


def test_guessing_invitations_is_limited_and_audited(gateway, site):
    real = Invitation.decode(gateway.invite("north"))
    for number in range(throttle.MAX_FAILED_ATTEMPTS):
        with pytest.raises(RefusedError, match="unknown"):
            join_federation(site, real.model_copy(update={"secret": str(number)}).encode())
    with pytest.raises(RefusedError, match="too many"):
        join_federation(site, real.encode())
    assert len(gateway.coordinator.audit.entries("site_refused")) == 2


def test_a_limit_on_guesses_spares_proven_secrets_and_other_sources(monkeypatch):
    limit = throttle.AuthThrottle(2)
    limit.attempt("shared", "good")
    limit.mark_verified("shared", "good")
    assert [limit.attempt("shared", each) for each in ("x", "x", "y")] == [True, False, True]
    with pytest.raises(throttle.ThrottledError):
        limit.attempt("shared", "z")
    assert limit.attempt("shared", "good")
    assert limit.attempt("other", "z")
    monkeypatch.setattr(throttle, "WINDOW_SECONDS", 0)
    assert limit.attempt("shared", "z")


def test_a_token_warns_before_it_expires(site):
    site.tokens.create("viewer", [TokenScope.READ], days=20)
    assert site_alerts(site) == []
    site.db.execute("UPDATE tokens SET created_at = '2020-01-01T00:00:00+00:00'")
    assert [each.problem[:24] for each in site_alerts(site)] == ["The token viewer expires"]


def test_an_earlier_agreement_with_the_coordinator_does_not_hide_a_clock_step(member, monkeypatch):
    watch, later = SiteClockMonitor(member), booted_at() + 1000 * 86400
    clock.record_clock_skew(member.shared_state, 0)
    monkeypatch.setattr(clock, "booted_at", lambda: later)
    watch.step()
    assert clock.site_clock_problems(member.shared_state, is_member=True)
    clock.record_clock_skew(member.shared_state, 0)
    assert not clock.site_clock_problems(member.shared_state, is_member=True)
