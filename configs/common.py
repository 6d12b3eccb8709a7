"""The sizes, and what every config starts from."""

from ml_collections import ConfigDict

MODELS = {
    # At equal cost, eight blocks on a finer grid beat all twelve at 128×64.
    "tiny": {
        "weights": "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k",
        "height": 160,
        "width": 80,
        "depth": 8,
    },
    "small": {
        "weights": "timm/vit_small_patch16_224.augreg_in21k_ft_in1k",
        "height": 256,
        "width": 128,
        "drop_path": 0.1,
    },
    "base": {"weights": "google/vit-base-patch16-384", "height": 256, "width": 128, "drop_path": 0.1},
}
RATES = {"tiny": 4e-4, "small": 2e-4, "base": 1e-4}
WIDTHS = {"tiny": 192, "small": 384, "base": 768}


def starting_point(method: str, size: str) -> ConfigDict:
    """A model and a short stage on the source. `whole` adds the settings that are not named here."""
    config = ConfigDict({"method": method, "model": MODELS[size]})
    config.model.update(branches=("body", "upper", "lower"), pooling="class")
    config.augment = {"zoom": 0.1}
    config.loss = {"margin": 0.3, "centre": 0.0}
    config.source = {"rounds": 1, "steps": 600, "passes": 30, "rate": RATES[size]}
    return config
