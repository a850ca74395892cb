"""Reaching the sites: host names in the certificate, a proxy in the way, and who is awaited."""

import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from flwr.app import Message, RecordDict

import fl_fair as ff
from fl_fair.federation import link
from fl_fair.federation.flower_internals import server_identity
from fl_fair.federation.isolation import proxy_hint
from fl_fair.federation.sites.credentials import Coordinator
from fl_fair.federation.sites.resident import attend
from fl_fair.privacy.policy import Policy
from tests.deployment.federations import write_policy


def shake_hands(coordinator, host):
    """TLS in memory, as strict as Python 3.13 is."""
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(coordinator.identity)
    client = ssl.create_default_context(cafile=coordinator.authority)
    client.verify_flags |= ssl.VERIFY_X509_STRICT
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = client.wrap_bio(down, up, server_hostname=host), server.wrap_bio(up, down, True)
    for end in ends * 2:
        with suppress(ssl.SSLWantReadError):
            end.do_handshake()
    return ends[0].version()


@pytest.mark.parametrize("host", ["fl_server", "Hub.example.org", "zürich.example", "[fd00::1]"])
def test_the_certificate_is_for_its_host_and_no_other(tmp_path, host):
    coordinator = Coordinator.create(tmp_path / "study", f"{host}:8000", tls=True)
    assert shake_hands(coordinator, host.strip("[]")) and shake_hands(coordinator, "127.0.0.1")
    with pytest.raises(ssl.SSLCertVerificationError):
        shake_hands(coordinator, "other.example")


@pytest.mark.parametrize("host", ["a b", "*.example.org", "a..b", "me@example.org", "x" * 64])
def test_what_is_no_host_is_refused_before_anything_is_written(tmp_path, host):
    with pytest.raises(ff.InputError, match="--address"):
        Coordinator.create(tmp_path / "study", f"{host}:8000", tls=True)
    assert not (tmp_path / "study").exists()


@pytest.fixture
def no_proxies(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


def test_the_hint_is_only_for_a_connection_that_takes_the_proxy(monkeypatch, no_proxies):
    monkeypatch.setenv("https_proxy", "http://ann:sesame@gate.example:3128")
    monkeypatch.setenv("no_proxy", "near.example")
    hint = proxy_hint("far.example:8000", tls=True)
    assert "gate.example:3128" in hint and "sesame" not in hint
    direct = [("near.example:8000", True), ("127.0.0.1:8000", True), ("far.example:8000", False)]
    assert [proxy_hint(address, tls=tls) for address, tls in direct] == [""] * 3


class Refusing(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.send_error(403)


@pytest.mark.processes
def test_a_site_names_the_proxy_that_refuses_it(tmp_path, monkeypatch, no_proxies):
    coordinator = Coordinator.create(tmp_path / "study", "hub.invalid:8000", tls=True)
    own = {"superlink": coordinator.address, "certificate": str(coordinator.authority)}
    policy = Policy.read(write_policy(tmp_path, "north", **own))
    with HTTPServer(("127.0.0.1", 0), Refusing) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        monkeypatch.setenv("https_proxy", address := f"http://127.0.0.1:{proxy.server_port}")
        with pytest.raises(ff.RunError, match=f"proxy {address}.*no_proxy"):
            attend(policy, print, print)
        proxy.shutdown()


def test_a_long_wait_says_whom_it_is_for(monkeypatch, caplog):
    monkeypatch.setattr(link, "_QUIET_FOR_NODES", 0)
    monkeypatch.setattr(link, "_QUIET_FOR_REPLIES", 0)
    grid = SimpleNamespace(
        get_node_ids=lambda: [7],
        absent_sites=lambda: ["north"],
        push_messages=lambda requests: ["id"],
        pull_messages=lambda ids: [],
    )
    silent = link.Link(grid, timeout=0.5, stop=threading.Event(), in_process=False)
    silent.label = {7: "south"}.get
    assert silent.wait_for_nodes(2, timeout=0.5) == [7] and "north" in caplog.text
    with server_identity(1):
        assert silent.exchange([Message(RecordDict(), 7, "train")]) == []
    assert "south" in caplog.text
