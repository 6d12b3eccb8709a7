"""Makes a graph compute each image of a batch on its own, and still one layer at a time."""

from collections.abc import Iterator, Sequence

import numpy as np
import onnx
from onnx import NodeProto, ValueInfoProto, helper, numpy_helper

_SECOND_AXIS = "second_axis"


def image_by_image(model: onnx.ModelProto) -> onnx.ModelProto:
    """Each stretch between layer norms becomes a `Scan` over the images.

    In int8 a batch would share its activations' scales, so an image's result would depend on the others.
    Running the whole graph for one image at a time ends that too, but its weights do not stay in the cache.
    """
    model = onnx.shape_inference.infer_shapes(model)
    graph = model.graph
    [images], [result] = graph.input, graph.output
    constants = {each.name for each in graph.initializer}
    types = {each.name: each for each in (images, result, *graph.value_info)}
    stretches = list(_stretches(graph.node))
    nodes = [helper.make_node("Unsqueeze", [images.name, _SECOND_AXIS], _stacked([images.name]))]
    for place, own in enumerate(stretches):
        later = {result.name, *(name for each in stretches[place + 1 :] for name in _inputs(each))}
        outputs = [name for node in own for name in node.output if name in later]
        nodes.append(_scan(own, [name for name in _inputs(own) if name not in constants], outputs, types))
    nodes.append(helper.make_node("Squeeze", [*_stacked([result.name]), _SECOND_AXIS], [result.name]))
    graph.initializer.append(numpy_helper.from_array(np.array([1], np.int64), _SECOND_AXIS))
    del graph.node[:], graph.value_info[:]
    graph.node.extend(nodes)
    return model


def _stretches(nodes: Sequence[NodeProto]) -> Iterator[Sequence[NodeProto]]:
    starts = [place for place, node in enumerate(nodes) if not place or node.op_type == "LayerNormalization"]
    return (nodes[start:end] for start, end in zip(starts, [*starts[1:], len(nodes)], strict=True))


def _inputs(nodes: Sequence[NodeProto]) -> list[str]:
    """What the nodes read and do not make. An optional input that is left out has no name."""
    made = {"", *(name for node in nodes for name in node.output)}
    return sorted({name for node in nodes for name in node.input} - made)


def _stacked(names: Sequence[str]) -> list[str]:
    """The tensors that hold these for every image, along a new first axis."""
    return [f"{name}_stacked" for name in names]


def _scan(
    nodes: Sequence[NodeProto], inputs: list[str], outputs: list[str], types: dict[str, ValueInfoProto]
) -> NodeProto:
    # ONNX cannot infer what ONNX Runtime's own operators give, so the types within are kept too.
    inner = [types[name] for node in nodes for name in node.output if name in types and name not in outputs]
    given, made = ([types[name] for name in side] for side in (inputs, outputs))
    body = helper.make_graph(nodes, outputs[0], given, made, value_info=inner)
    return helper.make_node(
        "Scan", _stacked(inputs), _stacked(outputs), body=body, num_scan_inputs=len(inputs)
    )
