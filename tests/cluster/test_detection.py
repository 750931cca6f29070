import pytest
from hypothesis import given
from hypothesis import strategies as st

from vmcshard import InputError
from vmcshard.cluster.launchers import (
    Launch,
    NodeView,
    choose_gpus,
    choose_threads,
    detect,
    expand_hosts,
    idle_resources,
    narrow_binding,
)

BATCH = {"SLURM_JOB_ID": "1", "SLURM_NTASKS": "4", "SLURM_PROCID": "0"}
SRUN = BATCH | {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "3"}
PMI = {"PMI_RANK": "1", "PMI_SIZE": "2"}


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, Launch()),
        (BATCH, Launch()),
        (SRUN, Launch("srun", 3, 4)),
        (SRUN | PMI, Launch("srun", 3, 4)),
        (SRUN | PMI | {"MPI_LOCALRANKID": "0"}, Launch("mpich", 1, 2)),
        (
            SRUN | {"OMPI_COMM_WORLD_RANK": "2", "OMPI_COMM_WORLD_SIZE": "3"},
            Launch("openmpi", 2, 3),
        ),
        (SRUN | {"VMCSHARD_LAUNCHER": "none"}, Launch()),
        ({"PMIX_RANK": "1", "VMCSHARD_SIZE": "2"}, Launch("pmix", 1, 2)),
        ({"PALS_RANKID": "1", "VMCSHARD_SIZE": "2"}, Launch("pals", 1, 2)),
    ],
)
def test_the_innermost_launcher_wins(environment, expected):
    assert detect(environment) == expected
    assert bool(idle_resources(environment)) == (environment is BATCH)


def test_a_rank_beyond_the_size_is_refused():
    with pytest.raises(InputError, match="PMI_RANK=2"):
        detect(PMI | {"PMI_RANK": "2"})


@pytest.mark.parametrize("name", ["PMIX_RANK", "PALS_RANKID"])
def test_a_launcher_that_gives_no_size_never_makes_silent_copies(name):
    with pytest.raises(InputError, match="VMCSHARD_SIZE"):
        detect({name: "0"})


def test_host_lists():
    assert expand_hosts("gpu[08-10,7],cpu5,r[1-2]n[1,3]") == [
        *("gpu08", "gpu09", "gpu10", "gpu7", "cpu5"),
        *("r1n1", "r1n3", "r2n1", "r2n3"),
    ]


@given(st.integers(1, 3), st.integers(1, 8), st.integers(1, 8), st.booleans())
def test_every_gpu_is_used_and_shared_only_if_there_are_too_few(nodes, gpus, tasks, bound):
    bound = bound and gpus % tasks == 0
    views = []
    for task in range(tasks):
        for node in range(nodes):  # ranks dealt out cyclically
            names = [f"{node}-{gpu}" for gpu in range(gpus)]
            views.append(NodeView(f"node{node}", [0], names[task::tasks] if bound else names))
    taken = [[view.gpus[i] for i in choose_gpus(views, rank)] for rank, view in enumerate(views)]
    assert all(taken)
    assert len({name for names in taken for name in names}) == nodes * gpus
    assert sum(map(len, taken)) == nodes * max(gpus, tasks)


def test_threads_never_exceed_the_cores():
    unbound = [NodeView("a", range(8), [])] * 3 + [NodeView("b", range(8), [])]
    assert choose_threads(unbound) == 2
    assert choose_threads([NodeView("a", [0, 1], []), NodeView("a", [2, 3], [])]) == 2
    assert choose_gpus(unbound, 0) == []


def test_ranks_that_open_mpi_binds_to_single_cores_get_the_flag():
    views = [NodeView("a", [0], []), NodeView("a", [1], []), NodeView("b", range(64), [])]
    (warning,) = narrow_binding(views, 1, 64)
    assert "2 of its 64 cores" in warning and "--bind-to none" in warning
    assert not narrow_binding(views, 1, 3) + narrow_binding(views, 2, 64)
