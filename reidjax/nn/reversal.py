"""Gradient reversal (Ganin and Lempitsky, 2015)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


@jax.custom_vjp
def reverse_gradient(x: Array, strength: Float[Array, ""]) -> Array:
    """The identity on the way forward. On the way back, the gradient is multiplied by -`strength`."""
    return x


reverse_gradient.defvjp(
    lambda x, strength: (x, strength),
    lambda strength, gradient: (-strength * gradient, jnp.zeros_like(strength)),
)


def reversal_ramp(progress: Float[Array, ""]) -> Float[Array, ""]:
    """Rises from 0 to nearly 1 as `progress` does, so that an untrained discriminator does no harm."""
    return 2 * jax.nn.sigmoid(10 * progress) - 1
