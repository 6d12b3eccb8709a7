"""People found by an object detector of the Transformers library."""

from collections.abc import Sequence
from typing import Any

from reidjax.errors import UserError
from reidjax.extras import require
from reidjax.tracking.boxes import Detections, Picture

# Weak detections are wanted too: they keep a half-hidden person's track alive.
LEAST_SCORE = 0.3


class TransformersDetector:
    def __init__(self, name: str, min_score: float) -> None:
        """`name` is a model on the Hugging Face Hub, or a folder that holds one."""
        self._least = min(LEAST_SCORE, min_score)
        self._torch, transformers = require("torch"), require("transformers")
        transformers.logging.set_verbosity_error()
        try:
            self._processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
            self._model = transformers.AutoModelForObjectDetection.from_pretrained(
                name, use_safetensors=True, trust_remote_code=False
            )
        except (ImportError, OSError, ValueError) as error:
            raise UserError(
                f"Cannot load the detector {name}: {str(error).strip().splitlines()[0]}\n"
                "Name an object detector with safetensors weights, such as facebook/detr-resnet-50."
            ) from None
        labels = self._model.config.id2label
        self._people = [index for index, label in labels.items() if label.lower() in ("person", "pedestrian")]
        if not self._people:
            raise UserError(f"The detector {name} has no class 'person'. Name one that was trained on COCO.")
        self._model.to("cuda" if self._torch.cuda.is_available() else "cpu").eval()

    def __call__(self, pictures: Sequence[Picture]) -> list[Detections]:
        inputs = self._processor(images=[each.copy() for each in pictures], return_tensors="pt")
        with self._torch.inference_mode():
            results = self._processor.post_process_object_detection(
                self._model(**inputs.to(self._model.device)),
                threshold=self._least,
                target_sizes=[each.shape[:2] for each in pictures],
            )
        return [self._people_of(found) for found in results]

    def _people_of(self, found: Any) -> Detections:
        people = [label in self._people for label in found["labels"].tolist()]
        return Detections(*(found[name].cpu().double().numpy()[people] for name in ("boxes", "scores")))
