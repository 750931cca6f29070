"""Writes the samples of `store_samples` to their shards, and reads them back in batches."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from vmcshard.batching import ceil_div
from vmcshard.cluster.voting import vote
from vmcshard.engine import positions
from vmcshard.errors import InputError
from vmcshard.operators.signs import SignRule
from vmcshard.parallel.mesh import own_rows
from vmcshard.results.chains import Batch, Chains, Cursor, Source
from vmcshard.sampling.blur import BORN
from vmcshard.storage.checkpoint import Identity
from vmcshard.storage.samples import Reader, Writer


def source(reader: Reader, each: int) -> Source:
    """Return a `Source` of the stored samples, in batches of `each` samples a chain."""

    def draws(samples: int | None, after: Cursor | None = None) -> Iterator[Batch]:
        assert after is None, "a pass over stored samples is never cut short"
        return (Batch(spins, None, BORN, used, {}) for spins, used in reader.blocks(samples, each))

    return draws


def store(
    folder: Path, chains: Chains, sign: SignRule, identity: Identity, key: str, samples: int
) -> int:
    """Write samples of |ψ|² and their log ψ, going on from any cut short under the same `key`.

    Return 0, or the number of a signal that ended the writing early. All ranks must call this.
    """
    engine, earlier = chains.programs.engine, None
    layout, each = engine.layout, engine.sampling.samples
    length = ceil_div(samples, layout.chains)
    key = f"{key}-{length}"
    with contextlib.suppress(InputError):
        earlier = Reader(folder, layout, identity, key)
    if earlier and earlier.length == length:
        return 0

    def write(batch: Batch) -> int:
        logs = own_rows(chains.programs.log_psi(chains.state.parameters, batch.spins))
        spins = own_rows(batch.spins)
        logs = logs + 1j * np.pi * sign.parity(engine.ansatz.space.to_levels(spins))
        writer.write(spins[:, : batch.used], logs[:, : batch.used])
        return vote().signal

    with contextlib.closing(Writer(folder, layout, {**identity._asdict(), "key": key})) as writer:
        after, signal = None, 0
        if earlier and not chains.state.memory:  # the shards hold no sampler's memory
            # The earlier samples are copied to new shards, since the ranks may have changed.
            for batch in source(earlier, each)(samples):
                if signal := write(batch):
                    return signal
            after = Cursor(earlier.length // each, positions.collect(layout, batch.spins, {}))
        for batch in chains.draws(samples, after):
            if signal := write(batch):
                break
        writer.finish()
    return signal
