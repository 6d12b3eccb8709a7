"""An ONNX graph that is being built."""

from typing import Any, NamedTuple

import numpy as np
import onnx

# The name of a tensor in the graph, or an array that is known already.
Value = str | np.ndarray


class Node(NamedTuple):
    operator: str
    inputs: tuple[Value, ...]
    attributes: dict[str, Any]


class Nodes:
    def __init__(self) -> None:
        self._nodes: dict[str, Node] = {}

    def add(self, operator: str, *inputs: Value, **attributes: Any) -> str:
        """Appends a node, and returns the name of its output."""
        name = f"{operator}_{len(self._nodes)}"
        self._nodes[name] = Node(operator, inputs, attributes)
        return name

    def maker(self, value: Value, operator: str) -> Node | None:
        """The node that gives `value`, if it has this operator."""
        node = self._nodes.get(value) if isinstance(value, str) else None
        return node if node and node.operator == operator else None

    def finish(self, value: Value, output: str) -> tuple[list[onnx.NodeProto], list[onnx.TensorProto]]:
        """The nodes and constants that `value` needs, with `output` as its name."""
        self._nodes[output] = Node("Identity", (value,), {})
        nodes, constants, needed = [], {}, {output}
        for name, (operator, inputs, attributes) in reversed(self._nodes.items()):
            if name not in needed:
                continue
            names = []
            for place, each in enumerate(inputs):
                if isinstance(each, str):
                    names.append(each)
                    continue
                # The head window goes through the same kernels as the body, which are stored once.
                key = (each.shape, each.tobytes()) if (operator, place) == ("Conv", 1) else (name, place)
                if key not in constants:
                    constants[key] = onnx.numpy_helper.from_array(each, f"{name}_{place}")
                names.append(constants[key].name)
            needed.update(names)
            nodes.append(onnx.helper.make_node(operator, names, [name], name, **attributes))
        return nodes[::-1], list(constants.values())
