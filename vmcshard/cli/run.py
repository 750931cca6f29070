"""`vmcshard run`."""

from vmcshard.cli import common
from vmcshard.runs import signals


def run(
    file: common.RunFile,
    output: common.Output = None,
    overrides: common.Overrides = None,
    devices: common.Devices = None,
    processes: common.Processes = None,
) -> None:
    """Optimise, or resume. The same line works under srun and mpirun."""
    signals.listen()
    from vmcshard.runfile import reader

    table = reader.read(file, overrides or [])
    common.join(devices, processes)

    from vmcshard.driver import VMC
    from vmcshard.parallel.startup import rank_info
    from vmcshard.runfile import build

    output = output or common.default_output(file)
    result = VMC._of(build.request_of(table)).run(
        table.steps,
        max_time=table.max_time,
        output=output,
        init_from=table.init_from,
        checkpoint=table.checkpoint.given(),
        measure=table.measure.given(),
    )
    if rank_info().rank == 0:
        print(f"energy  {result.energy}")
        if result.v_score is not None:
            print(f"V-score {result.v_score:.3g}")
        print(f"{result.steps} steps; results are in {output}")
