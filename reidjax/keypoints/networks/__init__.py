"""The UNet and CycleGAN's networks, in Flax Linen."""
