"""Opens a model of either kind."""

from reidjax.files import PathLike
from reidjax.inference import keypoint_model, model
from reidjax.inference.folder import KeypointCard, read_card
from reidjax.inference.forward import Precision

AnyModel = model.Model | keypoint_model.KeypointModel


def load(path: PathLike, precision: Precision = "auto") -> AnyModel:
    """Opens a `model/` folder, or the one in a work folder or a checkpoint.

    A ReID model has `embed`, and a keypoint model has `locate` and `translate`. `precision` is the type of
    the matrix products. `auto` is bfloat16 on devices that gain from it.
    """
    return (keypoint_model if finds_keypoints(path) else model).load(path, precision)


def finds_keypoints(path: PathLike) -> bool:
    return isinstance(read_card(path)[0], KeypointCard)
