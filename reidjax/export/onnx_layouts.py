"""Keeps transpositions out of an ONNX graph.

ONNX has channels first, so each convolution stands between two transpositions. The second is put off past
what follows, until the next convolution's first cancels it.
"""

from collections.abc import Sequence

from reidjax.export.onnx_nodes import Nodes, Value


def transpose(nodes: Nodes, x: Value, order: Sequence[int]) -> Value:
    """Two in a row become one, or none."""
    if not isinstance(x, str):
        return x.transpose(order)
    x, earlier = _before_transposing(nodes, x)
    if earlier:
        order = [earlier[axis] for axis in order]
    return x if list(order) == sorted(order) else nodes.add("Transpose", x, perm=list(map(int, order)))


def elementwise(nodes: Nodes, operator: str, *inputs: Value) -> Value:
    """A transposition of all inputs comes afterwards."""
    inner, orders = zip(*(_before_transposing(nodes, x) for x in inputs), strict=True)
    if len(set(orders)) > 1:
        return nodes.add(operator, *inputs)
    return transpose(nodes, nodes.add(operator, *inner), orders[0])


def into_convolution(nodes: Nodes, same_shape: bool, x: Value, bias: Value) -> Value | None:
    """If `x` is a convolution and `bias` a constant for each channel, one convolution that does both."""
    inner, order = _before_transposing(nodes, x)
    node = nodes.maker(inner, "Conv")
    if not (node and same_shape and len(node.inputs) == 2 and order[-1:] == (1,)):
        return None
    kernel = node.inputs[1]
    if isinstance(bias, str) or isinstance(kernel, str):
        return None
    if (bias.size, *bias.shape[-1:]) != (len(kernel), len(kernel)):
        return None
    return transpose(nodes, nodes.add("Conv", *node.inputs, bias.ravel(), **node.attributes), order)


def _before_transposing(nodes: Nodes, x: Value) -> tuple[Value, tuple[int, ...]]:
    """What `x` is a transposition of, and its order, which is empty if it is none."""
    node = nodes.maker(x, "Transpose")
    return (node.inputs[0], tuple(node.attributes["perm"])) if node else (x, ())
