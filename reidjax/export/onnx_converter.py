"""Converts a jaxpr to ONNX nodes, so that the model is defined once. It knows the primitives in use."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import onnx
from jax.extend import core

# The name of a tensor in the graph, or an array that is known already.
Value = str | np.ndarray

OPSET = 20
ELEMENTWISE = {name.lower(): name for name in ("Add", "Div", "Log", "Max", "Min", "Mul", "Sqrt", "Sub")} | {
    "eq": "Equal"
}


class Node(NamedTuple):
    operator: str
    inputs: tuple[Value, ...]
    attributes: dict[str, Any]


def _integers(values: Sequence[Any]) -> np.ndarray:
    return np.array(values, np.int64)


def _is_static(shape: Sequence[Any]) -> bool:
    return not any(map(jax.export.is_symbolic_dim, shape))


class Converter:
    """Collects a graph's nodes. The first axis of the input `batched` has any length."""

    def __init__(self, batched: str) -> None:
        self._nodes: dict[str, Node] = {}
        self._batch = self.add("Shape", batched, end=1)

    def add(self, operator: str, *inputs: Value, **attributes: Any) -> str:
        """Appends a node, and returns the name of its output."""
        name = f"{operator}_{len(self._nodes)}"
        self._nodes[name] = Node(operator, inputs, attributes)
        return name

    def finish(self, value: Value, output: str) -> tuple[list[onnx.NodeProto], list[onnx.TensorProto]]:
        """The nodes and constants that `value` needs, with `output` as its name."""
        self._nodes[output] = Node("Identity", (value,), {})
        nodes, constants, needed = [], [], {output}
        for name, (operator, inputs, attributes) in reversed(self._nodes.items()):
            if name not in needed:
                continue
            names = []
            for place, each in enumerate(inputs):
                names.append(each if isinstance(each, str) else f"{name}_{place}")
                if not isinstance(each, str):
                    constants.append(onnx.numpy_helper.from_array(each, names[-1]))
            needed.update(names)
            nodes.append(onnx.helper.make_node(operator, names, [name], name, **attributes))
        return nodes[::-1], constants

    def call(self, function: core.ClosedJaxpr, arguments: Sequence[Value]) -> list[Value]:
        jaxpr = function.jaxpr
        values = dict(zip(jaxpr.invars, arguments, strict=True))
        values |= zip(jaxpr.constvars, map(np.asarray, function.consts), strict=True)

        def read(atom: Any) -> Value:
            return np.asarray(atom.val, atom.aval.dtype) if hasattr(atom, "val") else values[atom]

        for equation in jaxpr.eqns:
            outputs = self._equation(equation, list(map(read, equation.invars)))
            values |= zip(equation.outvars, outputs, strict=True)
        return list(map(read, jaxpr.outvars))

    def _equation(self, equation: Any, inputs: list[Value]) -> Sequence[Value]:
        name, params = equation.primitive.name, equation.params
        if inner := params.get("jaxpr", params.get("call_jaxpr")):
            return self._function(inner, inputs)
        shapes, result = [each.aval.shape for each in equation.invars], equation.outvars[0].aval
        if _is_static(result.shape) and not any(isinstance(each, str) for each in inputs):
            return list(map(np.asarray, jax.tree.leaves(equation.primitive.bind(*inputs, **params))))
        if name == "split":
            ends, axis = np.cumsum(params["sizes"]), params["axis"]
            if len(ends) == 1:
                return inputs
            return [
                self._slice(inputs[0], [end - size], [end], [axis])
                for end, size in zip(ends, params["sizes"], strict=True)
            ]
        return [self._primitive(name, params, inputs, shapes, result)]

    def _function(self, function: core.ClosedJaxpr, inputs: list[Value]) -> Sequence[Value]:
        """Runtimes have one fast kernel for each of these, which they do not find in the primitives."""
        match function.jaxpr.debug_info.func_name:
            case "gelu":
                return [self.add("Gelu", *inputs)]
            case "relu":
                return [self.add("Relu", *inputs)]
            case "softmax":
                return [self.add("Softmax", *inputs)]
            case "standardise":
                (eps,) = (each.invars[1].val for each in function.eqns if each.primitive.name == "add")
                scale = np.ones(function.in_avals[0].shape[-1], np.float32)
                return [self.add("LayerNormalization", *inputs, scale, 0 * scale, epsilon=float(eps))]
        return self.call(function, inputs)

    def _primitive(
        self, name: str, params: dict[str, Any], inputs: list[Value], shapes: list[Any], result: Any
    ) -> Value:
        x = inputs[0]
        match name:
            case "mul" | "add" if norm := self._into_norm(name, *inputs):
                return norm
            case _ if name in ELEMENTWISE:
                return self.add(ELEMENTWISE[name], *inputs)
            case "reduce_sum":
                return self.add("ReduceSum", x, _integers(params["axes"]), keepdims=0)
            case "reduce_max":
                return self.add("ReduceMax", x, _integers(params["axes"]), keepdims=0)
            case "argmax":
                places = self.add("ArgMax", x, axis=params["axes"][0], keepdims=0)
                return self._primitive("convert_element_type", params, [places], shapes, result)
            case "conv_general_dilated":
                # Of stride 1 on channels last, where ONNX has them first.
                operands = self._transpose(x, (0, 3, 1, 2)), np.transpose(inputs[1], (3, 2, 0, 1))
                return self._transpose(
                    self.add("Conv", *operands, pads=np.ravel(params["padding"], "F")), (0, 2, 3, 1)
                )
            case "square":
                return self.add("Mul", x, x)
            case "rsqrt":
                return self.add("Reciprocal", self.add("Sqrt", x))
            case "convert_element_type":
                return self.add("Cast", x, to=onnx.helper.np_dtype_to_tensor_dtype(result.dtype))
            case "pad" if shapes[0] == result.shape:
                return x
            case "reshape":
                return self._reshape(x, result.shape)
            case "transpose":
                return self._transpose(x, params["permutation"])
            case "broadcast_in_dim":
                return self._broadcast(x, shapes[0], params["broadcast_dimensions"], result.shape)
            case "concatenate":
                return self.add("Concat", *inputs, axis=params["dimension"])
            case "stack":
                parts = [self.add("Unsqueeze", each, _integers([params["axis"]])) for each in inputs]
                return self.add("Concat", *parts, axis=params["axis"])
            case "gather" if isinstance(starts := inputs[1], np.ndarray) and starts.ndim == 1:
                # What indexing with slices becomes when a dimension is symbolic.
                axes = params["dimension_numbers"].start_index_map
                ends = starts + [params["slice_sizes"][axis] for axis in axes]
                whole = params["slice_sizes"] == shapes[0]
                return self._reshape(x if whole else self._slice(x, starts, ends, axes), result.shape)
            case "dot_general":
                return self._product(inputs, shapes, *params["dimension_numbers"])
        raise NotImplementedError(f"No conversion to ONNX is known for this use of JAX's {name}.")

    def _into_norm(self, name: str, x: Value, other: Value) -> str | None:
        """If `x` is a layer norm and `other` a constant for each feature, one layer norm that does both."""
        node = self._nodes.get(x) if isinstance(x, str) else None
        if not node or node.operator != "LayerNormalization":
            return None
        if isinstance(other, str) or any(size > 1 for size in other.shape[:-1]):
            return None
        (x, scale, bias), row = node.inputs, other.ravel()
        scale, bias = (scale * row, bias * row) if name == "mul" else (scale, bias + row)
        return self.add(node.operator, x, scale, bias, **node.attributes)

    def _reshape(self, x: Value, shape: Sequence[Any]) -> str:
        return self.add("Reshape", x, _integers([size if _is_static([size]) else -1 for size in shape]))

    def _transpose(self, x: Value, order: Sequence[int]) -> Value:
        return x if list(order) == sorted(order) else self.add("Transpose", x, perm=order)

    def _slice(self, x: Value, starts: Any, ends: Any, axes: Any) -> str:
        return self.add("Slice", x, *map(_integers, (starts, ends, axes)))

    def _broadcast(self, x: Value, shape: Sequence[Any], axes: Sequence[int], wanted: Sequence[Any]) -> str:
        sizes = dict(zip(axes, shape, strict=True))
        aligned = tuple(sizes.get(axis, 1) for axis in range(len(wanted)))
        x = self._reshape(x, aligned)
        if aligned == wanted:
            return x
        lengths = [_integers([size]) if _is_static([size]) else self._batch for size in wanted]
        return self.add("Expand", x, self.add("Concat", *lengths, axis=0))

    def _product(self, inputs: list[Value], shapes: list[Any], summed: Any, batched: Any) -> str:
        """Each side has one axis that is summed over, one that is kept, and any number of shared ones."""
        operands = []
        for side, (x, shape, (inner,), shared) in enumerate(
            zip(inputs, shapes, summed, batched, strict=True)
        ):
            (outer,) = set(range(len(shape))) - {inner, *shared}
            operands.append(self._transpose(x, (*shared, inner, outer) if side else (*shared, outer, inner)))
        return self.add("MatMul", *operands)
