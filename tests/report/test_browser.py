import os
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.report.pages import ODD_NAMES, audit_page, unfair

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--enable-logging=stderr",
    "--dump-dom",
    *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
]
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH")


def load(path):
    """The page's DOM, the paths that it asked for, and its console messages."""
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=path.parent)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/{path.name}"
        command = [CHROMIUM, *FLAGS, f"--user-data-dir={path.parent / 'profile'}", address]
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
        finally:
            server.shutdown()
    return done.stdout, requests, [line for line in done.stderr.splitlines() if "CONSOLE" in line]


def test_a_report_makes_no_request_and_no_console_error(tmp_path):
    page = audit_page(tmp_path, unfair(ODD_NAMES))
    dom, requests, console = load(page.path)
    assert (requests, console) == (["/report.html"], [])
    assert (
        dom.count("<svg") == page.tags.count("svg") > 0
        and "&lt;script&gt;a()&lt;/script&gt;" in dom
    )

    # The check can fail: the page's policy refuses any request, and says so on the console.
    page.path.write_bytes(page.path.read_bytes().replace(b"<main>", b'<main><img src="a.png">'))
    _, requests, console = load(page.path)
    assert requests == ["/report.html"] and "a.png" in console[0]
