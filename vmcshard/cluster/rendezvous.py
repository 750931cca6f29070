"""The rendezvous by which the ranks of a job find each other, before JAX starts.

Rank 0 listens on a port derived from a token that only this job has, and each side proves to the
other that it holds the token. So jobs that share a node cannot join each other. The connections
stay open for the watchdog.
"""

import contextlib
import hashlib
import ipaddress
import json
import os
import re
import socket
import subprocess
import threading
import time
from dataclasses import asdict, dataclass
from typing import Any

from vmcshard.cluster import mpi
from vmcshard.cluster.launchers import Launch, NodeView, expand_hosts
from vmcshard.errors import RunError

_PORTS = range(20000, 32000)  # below the range that Linux hands out by itself
_CANDIDATES = 8
_GREETING_SECONDS = 5.0


class Line:
    """A TCP connection between two ranks that carries JSON messages, one per line of text."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._buffer = b""
        self._sending = threading.Lock()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def send(self, **message: Any) -> None:
        """Send the keyword arguments as one message. Any thread may call this."""
        # A lost peer shows on the reading side, so a failure here needs no report.
        with self._sending, contextlib.suppress(OSError):
            self.connection.sendall(json.dumps(message).encode() + b"\n")

    def fill(self) -> None:
        """Read once from the socket into the buffer. Raise OSError if the peer has gone."""
        if not (data := self.connection.recv(1 << 16)):
            raise ConnectionResetError
        self._buffer += data

    def take(self) -> dict[str, Any] | None:
        """Remove and return the next complete message in the buffer, or return None."""
        if b"\n" not in self._buffer:
            return None
        text, _, self._buffer = self._buffer.partition(b"\n")
        return dict(json.loads(text))

    def receive(self, timeout: float) -> dict[str, Any]:
        """Wait for the next message. Raise OSError if the peer is silent for `timeout` seconds."""
        self.connection.settimeout(max(timeout, 0.01))
        while (message := self.take()) is None:
            self.fill()
        return message


@dataclass
class Meeting:
    """The result of the rendezvous, as one rank holds it."""

    views: list[NodeView]
    """Every rank's view of its node, in the order of the ranks."""
    coordinator: str
    """The host:port of JAX's coordinator, which is also the only address that it listens on."""
    lines: dict[int, Line]
    """The open connections, by the peer's rank.

    Rank 0 has one to every other rank, and each of these has only the one to rank 0.
    """
    reservation: socket.socket | None = None
    """Rank 0's socket that reserves the coordinator's port until JAX has started."""

    @property
    def own_address(self) -> str:
        """Return this rank's IP address on the network over which the ranks have met."""
        return str(next(iter(self.lines.values())).connection.getsockname()[0])


def _digest(token: str, purpose: str) -> str:
    """Return a hash of the token that differs for each purpose and does not reveal the token."""
    return hashlib.sha256(f"{purpose}:{token}".encode()).hexdigest()


def candidate_ports(token: str) -> list[int]:
    """Return the ports that rank 0 tries in turn. Every rank derives the same from the token."""
    return [_PORTS[int(_digest(token, str(i)), 16) % len(_PORTS)] for i in range(_CANDIDATES)]


def _slurm_address(node: str) -> str:
    """Return the address that Slurm has for a node, whose name need not be a host name."""
    query = ["scontrol", "--oneliner", "show", "node", node]
    answer = subprocess.run(query, capture_output=True, text=True, check=False, timeout=60).stdout
    return match[1] if (match := re.search(r"\bNodeAddr=(\S+)", answer)) else node


def _resolve(host: str, slurm: bool = False) -> str:
    """Return the IP address of a host. If `slurm` is true, ask Slurm when the lookup fails."""
    try:
        return socket.gethostbyname(host)
    except OSError as error:
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            if slurm:
                return socket.gethostbyname(_slurm_address(host))
        raise RunError(
            f"The name of the node {host} does not resolve ({error}). "
            "Set VMCSHARD_ADDRESS to an address of rank 0's node that all nodes reach."
        ) from None


def _address(hosts: list[str], slurm: bool) -> str:
    """Return the one address that rank 0 listens on.

    It is VMCSHARD_ADDRESS if that is set, and otherwise loopback unless the job spans nodes.
    """
    if chosen := os.environ.get("VMCSHARD_ADDRESS"):
        return _resolve(chosen)
    if len(set(hosts)) == 1:
        return "127.0.0.1"
    address = _resolve(hosts[0], slurm)
    if ipaddress.ip_address(address).is_loopback:
        # Debian maps a node's own name to loopback. Ask the routing table; nothing is sent.
        peer = _resolve(next(host for host in hosts if host != hosts[0]), slurm)
        if not ipaddress.ip_address(peer).is_loopback:
            with socket.socket(type=socket.SOCK_DGRAM) as probe:
                probe.connect((peer, 9))
                return str(probe.getsockname()[0])
    return address


def _address_and_token(launch: Launch, timeout: float) -> tuple[str, str]:
    """Return rank 0's address and the job's token, by the means that the launcher offers."""
    if launch.launcher == "processes":
        return "127.0.0.1", os.environ["VMCSHARD_TOKEN"]
    if launch.launcher != "srun":
        hosts, token = mpi.hosts_and_token(launch, timeout)
        return _address(hosts, slurm=False), token
    # SLURM_SRUN_COMM_PORT would not do: srun deals out a port for every 48 nodes.
    names = ("CLUSTER_NAME", "JOB_ID", "STEP_ID", "RESTART_COUNT")
    token = ":".join(os.environ.get(f"SLURM_{name}", "") for name in names)
    hosts = expand_hosts(os.environ.get("SLURM_STEP_NODELIST", "")) or ["localhost"]
    return _address(hosts, slurm=True), token


def meet(launch: Launch, view: NodeView, timeout: float) -> Meeting:
    """Connect the ranks of the job, waiting at most `timeout` seconds for all to arrive."""
    return meet_at(launch, view, *_address_and_token(launch, timeout), timeout)


def meet_at(launch: Launch, view: NodeView, address: str, token: str, timeout: float) -> Meeting:
    """Connect the ranks at rank 0's `address`. `token` tells this job from others on that node."""
    return (_join if launch.rank else _host)(launch, view, address, token, timeout)


def _listen(address: str, token: str, size: int) -> socket.socket:
    """Return a server socket on the first of the token's ports that is free."""
    for port in candidate_ports(token):
        try:
            return socket.create_server((address, port), backlog=size)
        except OSError as error:
            reason = error
    raise RunError(
        f"Rank 0 cannot listen on {address} ({reason.strerror}). Set VMCSHARD_ADDRESS to an "
        "address of its node that all nodes reach."
    )


def _host(launch: Launch, view: NodeView, address: str, token: str, timeout: float) -> Meeting:
    """Accept the other ranks on rank 0, and send each all views and the coordinator's address."""
    deadline = time.monotonic() + timeout
    views, lines = {0: asdict(view)}, {}
    with _listen(address, token, launch.size) as server:
        while len(views) < launch.size and (left := deadline - time.monotonic()) > 0:
            server.settimeout(left)
            with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
                line = Line(server.accept()[0])
                line.send(proof=_digest(token, "host"))
                hello = line.receive(_GREETING_SECONDS)
                if hello["proof"] == _digest(token, "guest"):
                    views[hello["rank"]], lines[hello["rank"]] = hello["view"], line
    if missing := sorted(set(range(launch.size)) - set(views)):
        message = (
            f"{'Ranks' if missing[1:] else 'Rank'} {', '.join(map(str, missing[:10]))} of "
            f"{launch.size} did not reach rank 0 at {address} within {timeout:g} s. {_CAUSES}"
        )
        for line in lines.values():
            line.send(error=message)
        raise RunError(message)
    # gRPC shares any port that it is given. Holding a free one keeps other jobs from drawing it.
    reservation = socket.socket()
    reservation.bind((address, 0))
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    coordinator = f"{address}:{reservation.getsockname()[1]}"
    table = [views[rank] for rank in range(launch.size)]
    for line in lines.values():
        line.send(views=table, coordinator=coordinator)
    return Meeting([NodeView(**entry) for entry in table], coordinator, lines, reservation)


_CAUSES = (
    "Likely causes: a rank failed earlier or does not call vmcshard.initialize(); a firewall "
    "between the nodes; a node name that resolves to the wrong network (set VMCSHARD_ADDRESS); "
    "or a slow file system (raise VMCSHARD_START_TIMEOUT)."
)


def _find_host(rank: int, address: str, token: str, timeout: float) -> Line:
    """Try the token's ports until rank 0 answers, and return the connection to it."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        for port in candidate_ports(token):
            patience = max(min(_GREETING_SECONDS, deadline - time.monotonic()), 0.01)
            with contextlib.suppress(OSError, ValueError, TypeError):
                # The host speaks first, so nothing is ever sent to a stranger on this port.
                line = Line(socket.create_connection((address, port), patience))
                if line.receive(patience).get("proof") == _digest(token, "host"):
                    return line
                line.connection.close()
        time.sleep(0.05)
    raise RunError(f"Rank {rank} did not find rank 0 at {address} within {timeout:g} s. {_CAUSES}")


def _join(launch: Launch, view: NodeView, address: str, token: str, timeout: float) -> Meeting:
    """Connect to rank 0, send it this rank's view, and wait for the views of all ranks."""
    line = _find_host(launch.rank, address, token, timeout)
    line.send(proof=_digest(token, "guest"), rank=launch.rank, view=asdict(view))
    try:
        answer = line.receive(timeout + _GREETING_SECONDS)
    except OSError:
        raise RunError(f"Rank 0 ended while the ranks were meeting. {_CAUSES}") from None
    if "error" in answer:
        raise RunError(answer["error"])
    return Meeting(
        [NodeView(**entry) for entry in answer["views"]], answer["coordinator"], {0: line}
    )
