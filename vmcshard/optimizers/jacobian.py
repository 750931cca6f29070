"""The weighted and centred Jacobian X of log ψ. Each device holds its own samples' rows."""

import copy
from typing import Any

import jax
import jax.numpy as jnp

from vmcshard import batching
from vmcshard.axes import Levels, ParameterVector, PerSample, RowVector
from vmcshard.kernels.library import Kernels
from vmcshard.models.ansatz import Derivatives, Fused
from vmcshard.models.autodiff import DenseDerivatives
from vmcshard.models.coordinates import Coordinates
from vmcshard.models.layers import in_single_precision
from vmcshard.optimizers.scaling import Scaling
from vmcshard.parallel.collectives import all_sum


class Jacobian:
    """The matrix X = √w (J − ⟨J⟩) as a linear operator, where J = ∂ log ψ / ∂θ.

    The samples' weights w sum to 1 over all devices, and are 0 for padding.

    Vectors over rows are flat and belong to this device; vectors over parameters are the same
    on all devices. Both are in double precision, whatever the model's is.
    """

    def __init__(
        self,
        derivatives: Derivatives,
        coordinates: Coordinates,
        levels: Levels,
        weights: PerSample,
        batch: int,
        kernels: Kernels | None = None,
        on_cpu: bool = True,
    ) -> None:
        self.kernels, self.on_cpu = kernels, on_cpu
        self.weights = weights
        self.derivatives = derivatives
        self.coordinates = coordinates
        self.batch = batch
        self.dtype = jnp.promote_types(coordinates.dtype, "float64")
        self.rows = batching.each(derivatives.prepare, batching.split(levels, batch))
        self.root_weights = jnp.sqrt(batching.split(weights, batch, "constant"))[..., None]
        if isinstance(derivatives, DenseDerivatives):  # slicing it would copy it in every product
            self.rows, self.root_weights = jax.tree.map(
                lambda a: a.reshape(1, -1, *a.shape[2:]), self.batches
            )
        self.scale: Scaling | None = None

        def sums(batch: tuple) -> jax.Array:
            rows, root = batch
            parts = jnp.eye(coordinates.parts, dtype=self.dtype)
            return jnp.stack([self._adjoint(rows, root**2 * part) for part in parts]).conj()

        self.mean = all_sum(batching.total(sums, self.batches))
        """The weighted mean ⟨J⟩ over all devices, shape (parts, size)."""

    @property
    def batches(self) -> tuple[Any, jax.Array]:
        """Return the model's rows and the roots of their weights, with a first axis of batches."""
        return self.rows, self.root_weights

    @property
    def own_rows(self) -> int:
        """Return the number of rows of X on this device, padding included."""
        return self.root_weights.size * self.coordinates.parts

    def scaled(self, scale: Scaling) -> "Jacobian":
        """Return X W, the Jacobian in the coordinates u of the scaling θ = W u."""
        other = copy.copy(self)
        other.scale = scale
        return other

    def in_single_precision(self) -> "Jacobian":
        """Return a copy with its rows in single precision. Integers, such as levels, are kept."""
        other = copy.copy(self)
        other.rows = jax.tree.map(
            lambda a: a if a.dtype.kind == "i" else in_single_precision(a), self.rows
        )
        return other

    def residual(self, deviations: PerSample) -> RowVector:
        """Return e = 2√w (E_loc − E), given the deviations E_loc − E of this device's samples."""
        parts = batching.split(self.coordinates.split(deviations), self.batch, "constant")
        parts = parts.reshape(*self.root_weights.shape[:2], -1)
        return jnp.where(self.root_weights > 0, 2 * self.root_weights * parts, 0).ravel()

    def by_row(self, values: PerSample) -> RowVector:
        """Return each sample's value in each of its rows, and 0 where it has no weight."""
        values = batching.split(values, self.batch, "constant").reshape(self.root_weights.shape)
        kept = jnp.where(self.root_weights > 0, values, 0)
        return jnp.repeat(kept, self.coordinates.parts, axis=2).ravel()

    def apply(self, vector: ParameterVector) -> RowVector:
        """Return this device's rows of X v."""
        vector = self.unscaled(vector)
        return batching.each(lambda batch: self._forward(batch, vector), self.batches).ravel()

    def adjoint(self, vector: RowVector) -> ParameterVector:
        """Return X† u, summed over all devices."""
        pieces = vector.reshape(*self.root_weights.shape[:2], -1)
        own = batching.total(lambda pair: self._backward(*pair), (self.batches, pieces))
        return self.scaled_gradient(all_sum(own))

    def normal(self, vector: ParameterVector) -> ParameterVector:
        """Return X† X v, summed over all devices, in one pass over the samples."""
        vector = self.unscaled(vector)
        own = batching.total(lambda batch: self._normal(batch, vector), self.batches)
        return self.scaled_gradient(all_sum(own))

    def dense(self, batch: tuple) -> jax.Array:
        """Return the rows of X for one of `batches`, shape (samples · parts, size)."""
        rows, root = batch
        matrix = self.derivatives.dense(rows)
        centred = (matrix - self.mean.astype(matrix.dtype)) * root[..., None].astype(matrix.dtype)
        flat = centred.reshape(-1, matrix.shape[-1])
        return flat if self.scale is None else self.scale.of_rows(flat)

    def unscaled(self, vector: ParameterVector) -> ParameterVector:
        """Return W u, the change of the parameters for a vector u in the scaled coordinates."""
        return vector if self.scale is None else self.scale.of_vector(vector)

    def scaled_gradient(self, vector: ParameterVector) -> ParameterVector:
        """Return W† g, which is the parameters' gradient g in the scaled coordinates."""
        return vector if self.scale is None else self.scale.of_gradient(vector)

    def _adjoint(self, rows: Any, weights: jax.Array) -> jax.Array:
        return self.derivatives.adjoint(rows, weights).astype(self.dtype)

    def _forward(self, batch: tuple, vector: jax.Array) -> jax.Array:
        """Return X v for one batch, without the scaling."""
        rows, root = batch
        return root * (self.derivatives.apply(rows, vector) - self.mean @ vector)

    def _backward(self, batch: tuple, vector: jax.Array) -> jax.Array:
        """Return one batch's contribution to X† u, without the scaling."""
        rows, root = batch
        weights = root * vector
        return self._adjoint(rows, weights) - weights.sum(axis=0) @ self.mean.conj()

    def _normal(self, batch: tuple, vector: jax.Array) -> jax.Array:
        """Return one batch's contribution to X† X v, without the scaling."""
        if not isinstance(self.derivatives, Fused):
            return self._backward(batch, self._forward(batch, vector))
        (rows, root), mean = batch, self.mean[0]
        image, total = self.derivatives.normal(rows, root[:, 0] ** 2, vector, mean @ vector)
        return image - total * mean.conj()
