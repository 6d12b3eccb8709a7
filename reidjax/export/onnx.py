"""ONNX, checked with ONNX Runtime."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from etils import epath

from reidjax import files
from reidjax.errors import UserError
from reidjax.export.check import check
from reidjax.export.graph import Graph
from reidjax.export.inputs import INPUTS
from reidjax.export.onnx_file import INPUT, PRODUCER, Metadata, Session, runtime
from reidjax.extras import require

require("onnx")
runtime()

import onnx  # noqa: E402

from reidjax.export.onnx_converter import OPSET, Converter  # noqa: E402

# One protocol buffer holds under 2 GiB.
MOST_WEIGHTS = 500_000_000


def write(graph: Graph, out: epath.Path, tool: str = "reidjax", precision: str = "float32") -> str:
    if (count := sum(leaf.size for leaf in jax.tree.leaves(graph.variables))) > MOST_WEIGHTS:
        raise UserError(
            f"The model has {count:,} weights, and an ONNX file holds {MOST_WEIGHTS:,}. Use --format timm."
        )
    form, (batch, *image) = INPUTS[tool], graph.input().shape
    example = form.fed(np.zeros((1, *image), np.uint8))
    model = convert(
        lambda variables, images: graph.apply(variables, form.pixels(images)),
        graph.variables,
        jax.ShapeDtypeStruct((batch, *example.shape[1:]), example.dtype),
        graph.output,
    )
    model.graph.input[0].doc_string, model.graph.output[0].doc_string = form.description, graph.description
    if precision != "float32":
        from reidjax.export.onnx_precision import CONVERSIONS  # These tools are slow to import.

        model = CONVERSIONS[precision](model)
    model.producer_name, model.producer_version = PRODUCER, ""
    onnx.helper.set_model_props(model, Metadata(tool, precision, graph.identity).properties())
    content = model.SerializeToString()
    nearness = check(graph, Session(content), precision)
    files.write_bytes(out, content)
    return nearness


def convert(
    function: Callable[[Any, jax.Array], jax.Array], variables: Any, batch: jax.ShapeDtypeStruct, output: str
) -> onnx.ModelProto:
    """`function(variables, batch)`, with the variables as constants."""
    jaxpr, converter = jax.make_jaxpr(function)(variables, batch), Converter(INPUT, batch.shape)
    (result,) = converter.call(jaxpr, [*map(np.asarray, jax.tree.leaves(variables)), INPUT])
    nodes, constants = converter.finish(result, output)

    def described(name: str, array: Any) -> onnx.ValueInfoProto:
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        return onnx.helper.make_tensor_value_info(name, kind, ("batch", *array.shape[1:]))

    ends = [described(INPUT, batch)], [described(output, jaxpr.out_avals[0])]
    return onnx.helper.make_model_gen_version(
        onnx.helper.make_graph(nodes, PRODUCER, *ends, constants),
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
    )
