"""Small networks on top of the encoder's features."""

import flax.linen as nn
from jaxtyping import Array, Float


class Discriminator(nn.Module):
    """The logit that a feature comes from the source."""

    hidden: int = 256

    @nn.compact
    def __call__(self, features: Float[Array, "... d"]) -> Float[Array, "..."]:
        for _ in range(2):
            features = nn.relu(nn.Dense(self.hidden)(features))
        return nn.Dense(1)(features)[..., 0]
