"""Servers, under the real nsys."""

import json
import socket
import sys
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from threading import Thread

import pytest

from gpuledger.pipeline.publish.failures import failure_of

from support import OLD_NSYS, needs_nsys, needs_old_nsys, paths, scope
from support.jobs import capture, failure, report

pytestmark = [pytest.mark.capture, needs_nsys]
SERVER = """
    import http.server, os, signal, sys, time, nvtx

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path == "/crash":
                sys.stderr.write("out of memory\\n")
                os._exit(7)
            with nvtx.annotate(self.path[1:]):
                time.sleep(0.01)
            self.send_response(200)
            self.end_headers()
            if self.path == "/quit":
                sys.exit()

        def log_message(self, *_):
            pass

    def leave(*_):
        print("cleanly", file=open("stopped", "a"))
        sys.exit(1)

    signal.signal(signal.SIGTERM, leave)
    with nvtx.annotate("loading"):
        server = http.server.HTTPServer(("127.0.0.1", PORT), Handler)
    print("[INFO] listening on", PORT)
    server.serve_forever()
"""
CLIENT = """
    import sys, urllib.request

    print("the client speaks")
    for name in sys.argv[1:]:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:PORT/{name}")
"""


@pytest.fixture
def port(real):
    with socket.create_server(("127.0.0.1", 0)) as free:
        number = free.getsockname()[1]
    real.write("server.py", SERVER.replace("PORT", str(number)))
    real.write("client.py", CLIENT.replace("PORT", str(number)))
    return number


@pytest.mark.parametrize(
    ("ready", "nsys"),
    [
        ("url: 'http://127.0.0.1:PORT/health'", None),
        ("command: PYTHON client.py health", None),
        pytest.param("log: '[INFO] listening'", OLD_NSYS, marks=needs_old_nsys),
    ],
)
def test_only_the_load_is_captured(real, port, monkeypatch, ready, nsys):
    monkeypatch.setenv("GPULEDGER_NSYS", nsys or real.variables["GPULEDGER_NSYS"])
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    analysis = report(
        real.target(
            f"command: PYTHON server.py, ready: {{{ready.replace('PORT', str(port))}}}, nsys_flags: -t nvtx -s none, "
            "warmup: PYTHON client.py warm, load: PYTHON client.py request request request"
        )
    )
    assert (paths(analysis), scope(analysis, "request")["instances"]) == ([("request",)], 3)
    assert (Path("stopped").read_text(), real.processes()) == ("cleanly\n", [])


def test_a_server_that_ends_early_fails_even_with_status_0(real, port, capsys):
    target = real.target("command: PYTHON server.py, ready: {log: listening}, load: PYTHON client.py request quit")
    assert "exited with status 0 during the `load` command" in failure(capsys, capture, target)


def test_repeats_and_comparisons_of_servers(real, port):
    real.configure(
        """
        scopes: {iteration: request}
        workloads:
          - &server
            name: a
            command: PYTHON server.py
            ready: {log: listening}
            load: PYTHON client.py request request
            repeats: 2
            unprofiled: true
            expect: [{status: cpu_only, iterations: 2}]
          - {<<: *server, name: b}
        comparisons: [{name: c, before: a, after: b, fail_on: kernel_count}]
    """.replace("PYTHON", sys.executable)
    )
    real.build()
    comparison = json.loads(real.text("comparisons/c/local/comparison.json"))
    assert (comparison["after"]["iterations"], "unprofiled" in comparison["timing"]) == ([2, 2], True)
    assert Path("stopped").read_text() == "cleanly\n" * 8
    assert "client.py '<redacted>' '<redacted>'`\n" in real.text("a/local/report.md")
    assert "*Profiled* and *Unprofiled* time the `load` command" in real.text("a/local/report.md")
    assert list(real.analysis("a/local")["provenance"]["source_digests"]) == ["client.py", "server.py"]


@pytest.mark.parametrize(
    ("options", "reason", "words"),
    [
        (
            "command: [sh, -c, 'sleep 600 & echo no such model; exit 4'], ready: {log: listening}, load: 'true'",
            "The server (or nsys) exited with status 4 before it was ready",
            "no such model",
        ),
        (
            "command: PYTHON server.py, ready: {log: never, timeout: 5}, load: 'true'",
            "not ready after 5 s",
            "listening on",
        ),
        (
            "command: PYTHON server.py, ready: {log: listening}, load: PYTHON client.py crash",
            "The server (or nsys) exited with status 7 during the `load` command",
            "out of memory",
        ),
        (
            "command: PYTHON server.py, ready: {log: listening}, load: [sh, -c, 'echo bad request; exit 2']",
            "The `load` command exited with status 2",
            "bad request",
        ),
        ("command: PYTHON server.py, ready: {log: listening}, load: no-such-client", "Check `load`", "no-such-client"),
    ],
)
def test_a_failure_shows_the_log_that_explains_it(real, port, capsys, options, reason, words):
    target = real.target(options)
    output = failure(capsys, capture, target)
    assert reason in output and words in output
    log = failure_of(target).log
    assert words in log.read_text()
    assert log.name.endswith("-load.log") == (words == "bad request")
    assert ("listening on" in output) == (words in ("listening on", "out of memory"))
    assert real.processes() == []


def test_another_server_on_the_port_is_not_taken_for_ours(real, capsys):
    with HTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as other:
        Thread(target=other.handle_request, daemon=True).start()
        target = real.target(
            f"command: sleep 600, ready: {{url: 'http://127.0.0.1:{other.server_port}/'}}, load: 'true'"
        )
        assert "before the server has started" in failure(capsys, capture, target)
