"""The sizes, and what every config starts from."""

from ml_collections import ConfigDict

MODELS = {
    "tiny": {"weights": "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k", "height": 128, "width": 64},
    "small": {"weights": "timm/vit_small_patch16_224.augreg_in21k_ft_in1k", "height": 256, "width": 128},
    "base": {"weights": "google/vit-base-patch16-384", "height": 384, "width": 128},
}
RATES = {"tiny": 4e-4, "small": 2e-4, "base": 1e-4}


def starting_point(method: str, size: str) -> ConfigDict:
    """A model and a short stage on the source. Settings not named here keep their defaults."""
    source = {"rounds": 1, "steps": 600, "passes": 30, "rate": RATES[size]}
    return ConfigDict(
        {"method": method, "seed": 0, "model": MODELS[size], "source": source, "augment": {}, "loss": {}}
    )
