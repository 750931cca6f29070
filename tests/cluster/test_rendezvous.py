import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from vmcshard import RunError
from vmcshard.cluster import rendezvous
from vmcshard.cluster.launchers import Launch, NodeView


def arrive(token, rank, size=2, timeout=20):
    launch, view = Launch("processes", rank, size), NodeView(token, [rank], [])
    return rendezvous.meet_at(launch, view, "127.0.0.1", token, timeout)


@pytest.fixture(autouse=True)
def same_ports_for_every_job(monkeypatch):
    probes = [socket.create_server(("127.0.0.1", 0)) for _ in range(3)]
    ports = [probe.getsockname()[1] for probe in probes]
    for probe in probes:
        probe.close()
    monkeypatch.setattr(rendezvous, "candidate_ports", lambda token: ports)


def test_jobs_that_want_the_same_port_stay_apart():
    with ThreadPoolExecutor(4) as pool:
        a0, b0, b1, a1 = pool.map(arrive, "abba", [0, 0, 1, 1])
    assert a0.coordinator == a1.coordinator != b0.coordinator == b1.coordinator
    assert a0.coordinator.startswith("127.0.0.1:")
    assert [view.host for view in a1.views + b1.views] == ["a", "a", "b", "b"]


def test_a_missing_rank_is_named_to_all_who_came():
    with ThreadPoolExecutor(2) as pool:
        for future in [pool.submit(arrive, "a", rank, 3, 2) for rank in (0, 2)]:
            with pytest.raises(RunError, match=r"Rank 1 of 3 did not reach.*firewall"):
                future.result()
    with pytest.raises(RunError, match="did not find rank 0"):
        arrive("a", 1, timeout=0.2)
