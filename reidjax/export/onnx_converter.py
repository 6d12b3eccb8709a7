"""Converts a jaxpr to ONNX nodes, so that the model is defined once.

It knows the primitives in use. Any other, and any parameter that it would not carry over, is refused.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from jax.extend import core

from reidjax.errors import UserError
from reidjax.export.onnx_layouts import elementwise, into_convolution, transpose
from reidjax.export.onnx_nodes import Nodes, Value
from reidjax.nn import cpu_kernels

OPSET = 20
ELEMENTWISE = {
    name.lower(): name for name in ("Add", "Div", "Log", "Max", "Min", "Mul", "Pow", "Sqrt", "Sub")
} | {"eq": "Equal"}
CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
"""The primitives that only call a function, and the parameter that holds it."""
CARRIED = {
    "argmax": {"axes", "index_dtype"},
    "broadcast_in_dim": {"broadcast_dimensions", "shape"},
    "concatenate": {"dimension"},
    "conv_general_dilated": {
        *("window_strides", "padding", "lhs_dilation", "rhs_dilation", "dimension_numbers"),
        *("feature_group_count", "batch_group_count", "preferred_element_type"),
    },
    "convert_element_type": {"new_dtype"},
    "dot_general": {"dimension_numbers", "preferred_element_type"},
    "gather": {"dimension_numbers", "slice_sizes", "mode", "fill_value"},
    "pad": {"padding_config"},
    "reduce_max": {"axes"},
    "reduce_sum": {"axes"},
    "reduce_window_max": {
        "window_dimensions",
        "window_strides",
        "padding",
        "base_dilation",
        "window_dilation",
    },
    "reshape": {"new_sizes"},
    "rev": {"dimensions"},
    "split": {"sizes", "axis"},
    "stack": {"axis"},
    "transpose": {"permutation"},
}
"""The parameters that a conversion carries over or checks. Any other must be unset, or one of `HINTS`."""
HINTS = {"precision", "sharding", "out_sharding", "weak_type", "indices_are_sorted", "unique_indices"}
"""These change no result in float32."""


def _integers(values: Sequence[Any]) -> np.ndarray:
    return np.array(values, np.int64)


def _is_static(shape: Sequence[Any]) -> bool:
    return not any(map(jax.export.is_symbolic_dim, shape))


def _in_long_rows(x: Value, shape: Sequence[Any]) -> Value:
    """ONNX Runtime broadcasts a row at a time, which is slow for a pixel's three colours."""
    if isinstance(x, str) or x.shape != (1, 1, 1, 3) or not _is_static(shape[2:]):
        return x
    return np.broadcast_to(x, (1, 1, *shape[2:]))


def _refusal(what: str) -> UserError:
    return UserError(f"The export to ONNX cannot convert this model's {what}. Use --format stablehlo.")


def _computes(function: core.ClosedJaxpr, known: Callable[[Any], Any]) -> bool:
    """A name alone would not tell an approximate GELU, or a softmax along another axis."""
    return len(function.in_avals) == 1 and str(function) == _traced(known, *function.in_avals)


@functools.lru_cache(maxsize=64)
def _traced(function: Callable[[Any], Any], x: Any) -> str:
    return str(jax.make_jaxpr(function)(x))


class Converter(Nodes):
    """Adds a jaxpr's nodes. The first axis of the input `batched`, of this shape, has any length."""

    def __init__(self, batched: str, shape: Sequence[Any]) -> None:
        super().__init__()
        self._batch, others = shape[0], np.arange(1, len(shape))
        corner = self._slice(batched, 0 * others, 0 * others + 1, others)
        # OpenCV 4 computes no shapes while it runs, so adding a zero for each image stands in for `Expand`.
        self._zeros = self.add("Mul", self._cast(corner, np.float32), np.zeros(1, np.float32))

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
        if name in CALLS:
            return self._function(params[CALLS[name]], inputs)
        operands, results = ([each.aval for each in side] for side in (equation.invars, equation.outvars))
        if all(_is_static(each.shape) for each in results) and not any(isinstance(x, str) for x in inputs):
            return list(map(np.asarray, jax.tree.leaves(equation.primitive.bind(*inputs, **params))))
        if name == "split" and _is_static(params["sizes"]):
            outputs = self._split(inputs[0], params["sizes"], params["axis"])
        elif results and (output := self._primitive(name, params, inputs, operands, results[0])) is not None:
            outputs = [output]
        else:
            raise _refusal(f"use of JAX's {name}")
        for key in sorted(params.keys() - HINTS - CARRIED.get(name, set())):
            if params[key] not in (None, False, (), frozenset()):
                raise _refusal(f"{name} with {key}={params[key]}")
        return outputs

    def _function(self, function: core.ClosedJaxpr, inputs: list[Value]) -> Sequence[Value]:
        """Runtimes have one fast kernel for each of these, which they do not find in the primitives."""
        match function.jaxpr.debug_info.func_name:
            case "gelu" if _computes(function, cpu_kernels.gelu.fun):
                return [self.add("Gelu", *inputs)]
            case "relu" if _computes(function, jax.nn.relu.fun):  # type: ignore[attr-defined]
                return [elementwise(self, "Relu", *inputs)]
            case "softmax" if _computes(function, jax.nn.softmax):
                return [self.add("Softmax", *inputs, axis=len(function.in_avals[0].shape) - 1)]
            case "standardise":
                sums = (each.invars[1] for each in function.eqns if each.primitive.name == "add")
                eps = float(getattr(next(sums, None), "val", 0))
                if _computes(function, functools.partial(cpu_kernels.standardise.fun, eps=eps)):
                    scale = np.ones(function.in_avals[0].shape[-1], np.float32)
                    return [self.add("LayerNormalization", *inputs, scale, 0 * scale, epsilon=eps)]
        return self.call(function, inputs)

    def _primitive(
        self, name: str, params: dict[str, Any], inputs: list[Value], operands: list[Any], result: Any
    ) -> Value | None:
        """None where ONNX would compute something else."""
        shapes = [each.shape for each in operands]
        if not inputs or 0 in result.shape:
            return None
        x, same_type = inputs[0], all(each.dtype == result.dtype for each in operands)
        match name:
            case "mul" | "add" if norm := self._into_norm(name, shapes[0] == result.shape, *inputs):
                return norm
            case "add" if biased := into_convolution(self, shapes[0] == result.shape, *inputs):
                return biased
            case _ if name in ELEMENTWISE:
                return elementwise(
                    self, ELEMENTWISE[name], *(_in_long_rows(each, result.shape) for each in inputs)
                )
            # ONNX takes no axes for all of them.
            case "reduce_sum" if params["axes"]:
                return self.add("ReduceSum", x, _integers(params["axes"]), keepdims=0)
            case "reduce_max" if params["axes"]:
                return self.add("ReduceMax", x, _integers(params["axes"]), keepdims=0)
            case "argmax":
                return self._cast(self.add("ArgMax", x, axis=params["axes"][0], keepdims=0), result.dtype)
            case "conv_general_dilated" if same_type:
                return self._convolution(x, inputs[1], params)
            case "reduce_window_max" if result.dtype == np.float32:
                return self._max_pool(x, params)
            case "square":
                return self.add("Mul", x, x)
            case "rsqrt":
                return self.add("Reciprocal", self.add("Sqrt", x))
            case "convert_element_type":
                return self._cast(x, result.dtype)
            case "pad" if all(each == (0, 0, 0) for each in params["padding_config"]):
                return x
            case "reshape":
                return self._reshape(x, result.shape)
            case "rev" if axes := params["dimensions"]:
                back, before_first = _integers([-1] * len(axes)), _integers([-(2**31)] * len(axes))
                return self.add("Slice", x, back, before_first, _integers(axes), back)
            case "transpose":
                return transpose(self, x, params["permutation"])
            case "broadcast_in_dim":
                return self._broadcast(x, shapes[0], params["broadcast_dimensions"], result)
            case "concatenate":
                return self.add("Concat", *inputs, axis=params["dimension"])
            case "stack":
                # OpenCV 4 would fix the batch's size in an `Unsqueeze`.
                shape = (*shapes[0][: params["axis"]], 1, *shapes[0][params["axis"] :])
                parts = [self._reshape(each, shape) for each in inputs]
                return self.add("Concat", *parts, axis=params["axis"])
            case "gather" if isinstance(starts := inputs[1], np.ndarray) and starts.ndim == 1:
                part = self._window(x, shapes[0], starts, params)
                return None if part is None else self._reshape(part, result.shape)
            case "dot_general" if same_type:
                return self._matmul(inputs, shapes, *params["dimension_numbers"])
        return None

    def _into_norm(self, name: str, same_shape: bool, x: Value, other: Value) -> str | None:
        """If `x` is a layer norm and `other` a constant for each feature, one layer norm that does both."""
        if not (node := self.maker(x, "LayerNormalization")) or not same_shape:
            return None
        if isinstance(other, str) or any(size > 1 for size in other.shape[:-1]):
            return None
        (x, scale, bias), row = node.inputs, other.ravel()
        scale, bias = (scale * row, bias * row) if name == "mul" else (scale, bias + row)
        return self.add(node.operator, x, scale, bias, **node.attributes)

    def _cast(self, x: Value, dtype: Any) -> str:
        return self.add("Cast", x, to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def _reshape(self, x: Value, shape: Sequence[Any]) -> str:
        sizes = [size if _is_static([size]) else -1 for size in shape]
        if sizes.count(-1) > 1:
            raise _refusal(f"reshape to {shape}")
        return self.add("Reshape", x, _integers(sizes))

    def _slice(self, x: Value, starts: Any, ends: Any, axes: Any) -> str:
        return self.add("Slice", x, *map(_integers, (starts, ends, axes)))

    def _split(self, x: Value, sizes: Sequence[int], axis: int) -> list[Value]:
        if len(sizes) == 1:
            return [x]
        ends = np.cumsum(sizes)
        return [self._slice(x, [end - size], [end], [axis]) for end, size in zip(ends, sizes, strict=True)]

    def _window(self, x: Value, shape: Any, starts: np.ndarray, params: dict[str, Any]) -> Value | None:
        """The gather that indexing with slices becomes when a dimension is symbolic."""
        first = dict(zip(params["dimension_numbers"].start_index_map, starts.tolist(), strict=True))
        cuts = []
        for axis, (size, length) in enumerate(zip(params["slice_sizes"], shape, strict=True)):
            start = first.get(axis, 0)
            if (start, size) == (0, length):
                continue
            # Past an edge, JAX would move the window or fill it.
            if not (_is_static([size, length]) and 0 <= start <= length - size):
                return None
            cuts.append((start, start + size, axis))
        return self._slice(x, *zip(*cuts, strict=True)) if cuts else x

    def _broadcast(self, x: Value, shape: Sequence[Any], axes: Sequence[int], result: Any) -> Value | None:
        if list(axes) != sorted(axes):
            return None
        sizes = dict(zip(axes, shape, strict=True))
        aligned = tuple(sizes.get(axis, 1) for axis in range(result.ndim))
        x = self._reshape(x, aligned) if isinstance(x, str) else x.reshape(aligned)
        for axis, (size, wanted) in enumerate(zip(aligned, result.shape, strict=True)):
            if size == wanted:
                continue
            if not jnp.issubdtype(result.dtype, jnp.number):
                return None
            along = [wanted if each == axis else 1 for each in range(result.ndim)]
            if _is_static(along):
                x = self.add("Add", x, np.zeros(along, result.dtype))
            elif wanted == self._batch:
                x = self.add("Add", x, self._cast(self._reshape(self._zeros, along), result.dtype))
            else:
                return None
        return x

    def _convolution(self, x: Value, kernel: Value, params: dict[str, Any]) -> Value | None:
        if params["batch_group_count"] != 1 or set(params["lhs_dilation"]) != {1}:
            return None
        if (pads := np.ravel(params["padding"], "F")).min() < 0:
            return None
        # Each lists its array's axes in the order that ONNX has them in.
        given, weights, wanted = params["dimension_numbers"]
        convolved = self.add(
            "Conv",
            transpose(self, x, given),
            transpose(self, kernel, weights),
            pads=pads,
            strides=params["window_strides"],
            dilations=params["rhs_dilation"],
            group=params["feature_group_count"],
        )
        return transpose(self, convolved, np.argsort(wanted).tolist())

    def _max_pool(self, x: Value, params: dict[str, Any]) -> Value | None:
        """Over the rows and columns of (n, h, w, c). ONNX wants every window to reach past the padding."""
        sides, strides, pads = (
            np.array(params[key]) for key in ("window_dimensions", "window_strides", "padding")
        )
        if len(sides) != 4 or {
            *params["base_dilation"],
            *params["window_dilation"],
            *sides[::3],
            *strides[::3],
        } != {1}:
            return None
        if ((pads < 0) | (pads >= sides[:, None])).any():
            return None
        pooled = self.add(
            "MaxPool",
            transpose(self, x, (0, 3, 1, 2)),
            kernel_shape=sides[1:3],
            strides=strides[1:3],
            pads=pads[1:3].ravel("F"),
        )
        return transpose(self, pooled, (0, 2, 3, 1))

    def _matmul(self, inputs: list[Value], shapes: list[Any], summed: Any, batched: Any) -> str | None:
        """Each side has one axis that is summed over, one that is kept, and any number of shared ones."""
        if not isinstance(inputs[0], str):
            # With its weights on the left, a product takes several times as long for one image.
            turned, last = (
                self._matmul(inputs[::-1], shapes[::-1], summed[::-1], batched[::-1]),
                len(batched[0]),
            )
            return turned and self.add("Transpose", turned, perm=[*range(last), last + 1, last])
        operands = []
        for side, (x, shape, inner, shared) in enumerate(zip(inputs, shapes, summed, batched, strict=True)):
            outer = set(range(len(shape))) - {*inner, *shared}
            if len(inner) != 1 or len(outer) != 1:
                return None
            operands.append(
                transpose(self, x, (*shared, *inner, *outer) if side else (*shared, *outer, *inner))
            )
        return self.add("MatMul", *operands)
