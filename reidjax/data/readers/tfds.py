"""TensorFlow Datasets sets that were made elsewhere, as sources of records."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from reidjax.data.sources import Field
from reidjax.errors import UserError
from reidjax.extras import require


def is_tfds_folder(folder: Path) -> bool:
    return all((folder / name).is_file() for name in ("dataset_info.json", "features.json"))


def tfds_sources(folder: Path) -> dict[str, Any]:
    """A data source for each split."""
    tfds = require("tensorflow_datasets")
    try:
        builder = tfds.builder_from_directory(folder)
        if builder.info.file_format == tfds.core.FileFormat.ARRAY_RECORD:
            return {name: builder.as_data_source(split=name) for name in builder.info.splits}
    except Exception as error:
        # TFDS lets through whatever its JSON and protobuf parsers raise.
        raise UserError(f"TFDS cannot open {folder}: {error}") from None
    raise UserError(
        f"{folder} is a TFDS set that cannot be read in random order. "
        "Build it with --file_format=array_record, or convert it with `tfds convert_format`."
    )


def is_tfds_source(source: Any) -> bool:
    """Whether it is TFDS's own, with no decoders of the user's. Asking imports nothing."""
    return type(source).__module__.startswith("tensorflow_datasets.") and not source.decoders


def with_encoded_images(source: Any, field: Field) -> Any:
    """The source with its images left as the files' bytes.

    Labels are then read without decoding, and the pixels and the digests are those of the files.
    """
    tfds = require("tensorflow_datasets")
    feature, decoders = source.dataset_info.features, tfds.decode.SkipDecoding()
    keys = str(field).split("/")
    for key in keys:
        feature = feature[key] if isinstance(feature, tfds.features.FeaturesDict) and key in feature else None
    for key in reversed(keys):
        decoders = {key: decoders}
    return replace(source, decoders=decoders) if isinstance(feature, tfds.features.Image) else source
