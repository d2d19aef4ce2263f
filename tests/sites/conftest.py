import base64
import os
import socket
import socketserver
import subprocess
import threading
from contextlib import suppress

import pytest

from support import lab
from support.tools import require_tool

SITE_VARIABLES = ("PIP_", "UV_", "CONDA", "MAMBA", "RATTLER_", "XDG_CONFIG", "SSL_CERT", "NETRC")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """An empty home folder, none of this machine's settings, and no way off this machine."""
    before = dict(os.environ)
    for name in before:
        if name.startswith(SITE_VARIABLES) or name.upper().endswith(("_PROXY", "_CA_BUNDLE")):
            del os.environ[name]
    (folder := tmp_path / "home").mkdir()
    with lab.closed_port() as port:
        os.environ.update(
            HOME=str(folder),
            PIP_CONFIG_FILE=os.devnull,
            ENVFORGE_HTTP_RETRIES="0",
            https_proxy=f"http://127.0.0.1:{port}",
            no_proxy="127.0.0.1",
        )
        yield folder
    # envforge itself sets proxy and certificate variables, which monkeypatch would not undo.
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture
def folder(tmp_path_factory):
    return lab.sources(tmp_path_factory)


@pytest.fixture
def write(home):
    def write_file(name, text):
        path = home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        if path.name == "pip.conf":
            os.environ.pop("PIP_CONFIG_FILE", None)
        return path

    return write_file


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """A folder with a CA (ca.pem, and hashed in trusted/) and its certificate for 127.0.0.1."""
    openssl, folder = require_tool("openssl"), tmp_path_factory.mktemp("certificates")
    new = "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    (folder / "trusted").mkdir()
    for command in (
        f"{new} -subj /CN=site-ca -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign",
        f"{new} -subj /CN=other-ca -keyout other.key -out other.pem",
        f"{new} -subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
        "x509 -in ca.pem -out trusted/ca.pem",
        "rehash trusted",
    ):
        subprocess.run([openssl, *command.split()], cwd=folder, check=True, capture_output=True)
    return folder


class Proxy(socketserver.ThreadingTCPServer):
    """Asks for a login, then carries every request to one local port, whatever it names."""

    daemon_threads = True

    def __init__(self, port, login):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.port, self.login = port, base64.b64encode(login.encode())
        self.address = f"127.0.0.1:{self.server_address[1]}"

    def handle_error(self, *_):
        pass


class _Relay(socketserver.StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        head = b"".join(iter(lambda: self.rfile.readline().replace(b"\r\n", b"\n") or b"\n", b"\n"))
        if self.server.login not in head:
            self.wfile.write(b"HTTP/1.0 407 Log in\r\nContent-Length: 0\r\n\r\n")
            return
        with socket.create_connection(("127.0.0.1", self.server.port)) as upstream:
            if head.startswith(b"CONNECT"):
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                upstream.sendall(head.replace(b"\n", b"\r\n") + b"\r\n")
            threading.Thread(target=_copy, args=(self.connection, upstream), daemon=True).start()
            _copy(upstream, self.connection)


def _copy(source, sink):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


@pytest.fixture
def proxy():
    started = []

    def start(server, login):
        started.append(Proxy(server.port, login))
        threading.Thread(target=started[-1].serve_forever, args=(0.01,), daemon=True).start()
        return started[-1].address

    yield start
    for one in started:
        one.shutdown()
        one.server_close()


@pytest.fixture
def locks_and_checks(envforge):
    """Resolves, then checks with an empty cache, so that each reads the packages itself."""

    def run(*flags, check=(), spec=lab.SPEC):
        resolved = envforge("resolve", *spec, *lab.H100, *flags, "--json", "--debug")
        assert (resolved.code, resolved.json["warnings"]) == (0, []), resolved.err
        assert lab.chosen() == lab.RIGHT
        written = [*lab.files_in("locks").values(), *lab.files_in("cache").values()]
        lab.forget_cache()
        checked = envforge("check", "locks", *check, "--json", "--debug")
        assert checked.code == 0, checked.out
        assert "fast-ops" in {result["package"] for result in checked.json["results"]}
        printed = [resolved.out, resolved.err, checked.out, checked.err]
        return "\n".join([*printed, *(data.decode("latin-1") for data in written)])

    return run
