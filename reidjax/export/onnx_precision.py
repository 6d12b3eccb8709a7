"""From a float32 ONNX graph to float16 or int8, by ONNX Runtime's own tools."""

import math
import tempfile
from pathlib import Path

import onnx
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

from reidjax.errors import UserError
from reidjax.export.onnx_fusions import fuse
from reidjax.export.onnx_scans import image_by_image


def to_float16(model: onnx.ModelProto) -> onnx.ModelProto:
    """The input and the output keep their types."""
    halved = OnnxModel(convert_float_to_float16(model, keep_io_types=True, node_block_list=_head(model)))
    halved.remove_cascaded_cast_nodes()
    halved.topological_sort()
    return halved.model


def to_int8(model: onnx.ModelProto) -> onnx.ModelProto:
    """Weights get a scale for each channel. Activations get theirs as they run, so no images are needed."""
    _refuse_convolutions(model.graph)
    model = fuse(model)
    # Or the quantiser advises optimisations that the converter has made already.
    quantization.quant_utils.add_pre_process_metadata(model)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "int8.onnx")
        # Without VNNI, a CPU's sums of products overflow unless the weights keep to seven bits.
        quantization.quantize_dynamic(
            model,
            file,
            ["Attention", "MatMul"],
            per_channel=True,
            reduce_range=True,
            nodes_to_exclude=_stacked_products(model.graph),
        )
        return image_by_image(onnx.load(file))


def _refuse_convolutions(graph: onnx.GraphProto) -> None:
    """ONNX Runtime's in int8 are slower than in float32, and have one scale for a whole kernel."""
    sizes = {each.name: math.prod(each.dims) for each in graph.initializer}
    kernels = {node.input[1] for node in graph.node if node.op_type == "Conv"}
    if 2 * sum(sizes.get(name, 0) for name in kernels) > sum(sizes.values()):
        raise UserError(
            "int8 speeds up a ViT, and this model is mostly convolutions, which it would make no faster. "
            "Leave --precision out, or use --precision float16 for a smaller file."
        )


def _stacked_products(graph: onnx.GraphProto) -> list[str]:
    """ONNX Runtime cannot scale each channel of a stack of matrices, such as the branches' projections."""
    stacks = {each.name for each in graph.initializer if len(each.dims) > 2}
    return [node.name for node in graph.node if node.op_type == "MatMul" and node.input[1] in stacks]


def _head(model: onnx.ModelProto) -> list[str]:
    """The nodes after the backbone stay float32: they cost little, and their sums could overflow float16."""
    nodes = model.graph.node
    ends = [place for place, node in enumerate(nodes) if node.op_type in ("LayerNormalization", "Relu")]
    # Where a backbone of the user's own has neither, its end cannot be told.
    return [node.name for node in nodes[ends[-1] + 1 :]] if ends else []


CONVERSIONS = {"float16": to_float16, "int8": to_int8}
