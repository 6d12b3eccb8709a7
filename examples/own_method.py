"""A method with a setting of its own: the identity loss, and a penalty on each camera's mean feature.

reidjax train --config examples/own_method.py --config.penalty=0.5 --source LABELLED --workdir runs/centred
"""

import jax.numpy as jnp

import reidjax
from reidjax import parallel
from reidjax.reid.config import ReidSettings
from reidjax.reid.methods.supervised import SourceStage


class CentredStage(SourceStage):
    def streams(self, host, seed):
        columns = {"labels": self.source_labels, "cameras": self.source.cameras}
        return {"source": self.identity_stream(self.source, self.source.people, seed, **columns)}

    def identity_losses(self, head, params, state, constants, features, batch):
        losses, changes = super().identity_losses(head, params, state, constants, features, batch)
        cameras = parallel.gather(batch["source"]["cameras"])  # Each device holds a part of the batch.
        same = cameras[:, None] == cameras
        means = jnp.einsum("mn,nbd->mbd", same / same.sum(1, keepdims=True), features - features.mean(0))
        return losses | {"camera": self.config.penalty * jnp.square(means).mean()}, changes


class Centred:
    NEEDS = {"source": "a data set with person labels"}

    class Config(ReidSettings):
        penalty: float = 1.0

    @staticmethod
    def stages(config, model, source, target):
        return [CentredStage(config, config.source, model.encoder, source)]


def get_config(size):
    return reidjax.get_config(f"supervised:{size}", {"method": Centred})
