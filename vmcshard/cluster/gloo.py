"""The choice of the address on which Gloo, which runs the collectives between CPUs, listens.

Left alone, Gloo offers whatever the node's name resolves to, which on Debian is loopback. Only this
file uses JAX's internals.
"""

from typing import Any

import jax
import jax.extend
from jax._src import distributed, xla_bridge
from jaxlib import _jax


def listen_on(address: str) -> None:
    """Make Gloo listen on `address`.

    Call this after the ranks have joined, and before the backend starts.
    """

    def make_client() -> Any:
        client: Any = distributed.global_state.client
        return xla_bridge.make_cpu_client(_jax.make_gloo_tcp_collectives(client, hostname=address))

    if jax.config.values["jax_cpu_collectives_implementation"] == "gloo":
        jax.extend.backend.register_backend_factory("cpu", make_client, fail_quietly=False)
