"""ONNX, checked with ONNX Runtime."""

import os

import jax
import numpy as np
from etils import epath

from reidjax import files
from reidjax.errors import UserError
from reidjax.export.check import check
from reidjax.export.graph import Graph
from reidjax.extras import require

# ONNX Runtime otherwise reports its use to Microsoft, from the moment that it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
require("onnx")
onnxruntime = require("onnxruntime")

import onnx  # noqa: E402

from reidjax.export.onnx_converter import OPSET, Converter  # noqa: E402

INPUT = "images"
# One protocol buffer holds under 2 GiB.
MOST_WEIGHTS = 500_000_000


def write(graph: Graph, out: epath.Path) -> str:
    if (count := sum(leaf.size for leaf in jax.tree.leaves(graph.variables))) > MOST_WEIGHTS:
        raise UserError(
            f"The model has {count:,} weights, and an ONNX file holds {MOST_WEIGHTS:,}. Use --format timm."
        )
    content = _convert(graph).SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    nearness = check(graph, lambda images: session.run(None, {INPUT: images})[0])
    files.write_bytes(out, content)
    return nearness


def _convert(graph: Graph) -> onnx.ModelProto:
    batch = graph.input()
    jaxpr, converter = jax.make_jaxpr(graph.apply)(graph.variables, batch), Converter(INPUT)
    (result,) = converter.call(jaxpr, [*map(np.asarray, jax.tree.leaves(graph.variables)), INPUT])
    nodes, constants = converter.finish(result, graph.output)

    def described(name: str, array: jax.ShapeDtypeStruct, text: str) -> onnx.ValueInfoProto:
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        return onnx.helper.make_tensor_value_info(name, kind, ("batch", *array.shape[1:]), text)

    proto = onnx.helper.make_graph(
        nodes,
        "reidjax",
        [described(INPUT, batch, "RGB from 0 to 255, resized bicubically and not normalised")],
        [described(graph.output, jaxpr.out_avals[0], graph.description)],
        constants,
    )
    return onnx.helper.make_model_gen_version(
        proto, producer_name="reidjax", opset_imports=[onnx.helper.make_opsetid("", OPSET)]
    )
