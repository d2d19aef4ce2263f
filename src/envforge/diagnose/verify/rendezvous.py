"""How the ranks of a job find rank 0, with no help from torch or MPI, which may be what is broken.

Rank 0 listens on a port derived from the job's identity. Each side names the job before anything
else is sent, so that another job or service on that port is passed over.
"""

import hashlib
import socket
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from envforge.diagnose.verify.launch import Launch
from envforge.diagnose.verify.link import Link
from envforge.errors import EnvforgeError, OutsideError
from envforge.system.files import replace_files

_PORTS = range(20000, 29000)  # below torchrun's defaults and the kernel's ephemeral ports
_PORTS_TRIED = 3
_HANDSHAKE_SECONDS = 2
_RETRY_SECONDS = 0.1
_HELLO = struct.Struct("!32sI")
_WELCOME = b"\x01"


def admit_ranks(launch: Launch, seconds: float, shared: Path) -> dict[int, Link]:
    """For rank 0: links to those ranks that arrive in time."""
    deadline = time.monotonic() + seconds
    links: dict[int, Link] = {}
    with _listen(launch) as server, _announced(launch, shared):
        while len(links) < launch.size - 1 and (left := deadline - time.monotonic()) > 0:
            server.settimeout(left)
            try:
                connection, _ = server.accept()
            except TimeoutError:
                break
            rank = _greet(connection, launch, set(links))
            if rank is None:
                connection.close()
            else:
                links[rank] = Link(connection, seconds)
    return links


def join_leader(launch: Launch, seconds: float, shared: Path) -> tuple[Link, str]:
    """For any other rank: a link to rank 0, and the host on which it answered."""
    deadline = time.monotonic() + seconds
    hosts: tuple[str, ...] = ()
    while time.monotonic() < deadline:
        hosts = launch.leader_hosts or _read_announcement(launch, shared)
        for host in hosts:
            for port in _ports(launch):
                if connection := _connect(host, port, launch):
                    return Link(connection, seconds), host
        time.sleep(_RETRY_SECONDS)
    tried = f"{' or '.join(hosts)}, TCP port {_ports(launch)[0]}" if hosts else "an unknown host"
    raise OutsideError(
        f"Rank {launch.rank} on {socket.gethostname()} did not reach rank 0 "
        f"(on {tried}) in {seconds:g} s.",
        "Check that every rank runs envforge verify; --rank-timeout allows a slower start.",
        "Across hosts, export MASTER_ADDR with the host of rank 0 to every rank.",
    )


def _digest(launch: Launch, purpose: str) -> bytes:
    return hashlib.sha256(f"envforge verify {purpose} {launch.job}".encode()).digest()


def _ports(launch: Launch) -> list[int]:
    first = int.from_bytes(_digest(launch, "port"))
    return [_PORTS[(first + step) % len(_PORTS)] for step in range(_PORTS_TRIED)]


def _listen(launch: Launch) -> socket.socket:
    # A host's name may resolve to either family.
    both = not launch.on_one_host and socket.has_dualstack_ipv6()
    for port in _ports(launch):
        with suppress(OSError):
            return socket.create_server(
                ("127.0.0.1" if launch.on_one_host else "", port),
                family=socket.AF_INET6 if both else socket.AF_INET,
                dualstack_ipv6=both,
                backlog=socket.SOMAXCONN,
            )
    raise OutsideError(
        f"Rank 0 cannot listen on any of the TCP ports {_ports(launch)}.",
        "Start the job again: the ports depend on its identity.",
    )


def _greet(connection: socket.socket, launch: Launch, present: set[int]) -> int | None:
    with suppress(OSError):
        connection.settimeout(_HANDSHAKE_SECONDS)
        connection.sendall(_digest(launch, "leader"))
        proof, rank = _HELLO.unpack(_read_exactly(connection, _HELLO.size))
        if proof == _digest(launch, "follower") and 0 < rank < launch.size and rank not in present:
            connection.sendall(_WELCOME)
            return int(rank)
    return None


def _connect(host: str, port: int, launch: Launch) -> socket.socket | None:
    try:
        connection = socket.create_connection((host, port), _HANDSHAKE_SECONDS)
    except (OSError, UnicodeError):
        return None
    with suppress(OSError):
        greeting = _digest(launch, "leader")
        if _read_exactly(connection, len(greeting)) == greeting:
            connection.sendall(_HELLO.pack(_digest(launch, "follower"), launch.rank))
            if _read_exactly(connection, len(_WELCOME)) == _WELCOME:
                return connection
    connection.close()
    return None


def _read_exactly(connection: socket.socket, count: int) -> bytes:
    received = b""
    while len(received) < count:
        if not (chunk := connection.recv(count - len(received))):
            raise ConnectionResetError
        received += chunk
    return received


def _announcement(launch: Launch, shared: Path) -> Path:
    return shared / _digest(launch, "file").hex()[:16]


@contextmanager
def _announced(launch: Launch, shared: Path) -> Iterator[None]:
    """mpirun does not say where rank 0 runs, so rank 0 leaves word in the `shared` folder."""
    if launch.leader_hosts:
        yield
        return
    with suppress(EnvforgeError):  # the other ranks then say how to name the host
        replace_files({_announcement(launch, shared): socket.gethostname()})
    try:
        yield
    finally:
        with suppress(OSError, EnvforgeError):
            _announcement(launch, shared).unlink()


def _read_announcement(launch: Launch, shared: Path) -> tuple[str, ...]:
    file = _announcement(launch, shared)
    try:
        # Listing the folder makes NFS forget that the file was missing.
        return (file.read_text(),) if file in file.parent.iterdir() else ()
    except OSError:
        return ()
