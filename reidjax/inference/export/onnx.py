"""ONNX, checked with ONNX Runtime."""

import os

import jax
import numpy as np
from etils import epath

from reidjax import files
from reidjax.errors import UserError
from reidjax.extras import require
from reidjax.inference.export.check import check
from reidjax.inference.export.graph import portable
from reidjax.inference.loading import AnyModel
from reidjax.inference.model import Model

# ONNX Runtime otherwise reports its use to Microsoft, from the moment that it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
require("onnx")
onnxruntime = require("onnxruntime")

import onnx  # noqa: E402

from reidjax.inference.export.translator import OPSET, Translator  # noqa: E402

INPUT = "images"
# One protocol buffer holds under 2 GiB.
MOST_WEIGHTS = 500_000_000


def write(model: AnyModel, out: epath.Path) -> str:
    if (count := sum(leaf.size for leaf in jax.tree.leaves(model.variables))) > MOST_WEIGHTS:
        raise UserError(
            f"The model has {count:,} weights, and an ONNX file holds {MOST_WEIGHTS:,}. Use --format timm."
        )
    content = _translate(model).SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    nearness = check(model, lambda images: session.run(None, {INPUT: images})[0])
    files.write_bytes(out, content)
    return nearness


def _translate(model: AnyModel) -> onnx.ModelProto:
    function, batch = portable(model)
    jaxpr, translator = jax.make_jaxpr(function)(model.variables, batch), Translator(INPUT)
    (result,) = translator.call(jaxpr, [*map(np.asarray, jax.tree.leaves(model.variables)), INPUT])
    if isinstance(model, Model):
        output, meaning = "features", "Unit length: a dot product is a similarity"
    else:
        output, meaning = "keypoints", f"x, y and confidence of {', '.join(model.joints)}"
    nodes, constants = translator.finish(result, output)

    def described(name: str, array: jax.ShapeDtypeStruct, text: str) -> onnx.ValueInfoProto:
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        return onnx.helper.make_tensor_value_info(name, kind, ("batch", *array.shape[1:]), text)

    graph = onnx.helper.make_graph(
        nodes,
        "reidjax",
        [described(INPUT, batch, "RGB from 0 to 255, resized bicubically and not normalised")],
        [described(output, jaxpr.out_avals[0], meaning)],
        constants,
    )
    return onnx.helper.make_model_gen_version(
        graph, producer_name="reidjax", opset_imports=[onnx.helper.make_opsetid("", OPSET)]
    )
