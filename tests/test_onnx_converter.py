"""Each primitive and parameter is converted faithfully, as JAX itself shows, or refused."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from reidjax import UserError
from reidjax.export.onnx import convert
from reidjax.export.onnx_file import runtime
from reidjax.nn import cpu_kernels

RNG = np.random.default_rng(0)
X, KERNEL = (RNG.normal(size=shape).astype(np.float32) for shape in ((3, 7, 6, 4), (3, 2, 4, 4)))
LAST = ("NHWC", "HWIO", "NHWC")


def converted(function):
    batch = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), *X.shape[1:]), X.dtype)
    return convert(lambda _, x: function(x), {}, batch, "out")


def conv(kernel=KERNEL, strides=(1, 1), padding=((1, 0), (2, 1)), axes=LAST, **more):
    return lambda x: lax.conv_general_dilated(x, kernel, strides, padding, dimension_numbers=axes, **more)


def window(starts, sizes):
    numbers = lax.GatherDimensionNumbers((0, 1, 2, 3), (), (1,))
    return lambda x: lax.gather(x, np.array(starts), numbers, (x.shape[0], *sizes), mode="clip")


FAITHFUL = {
    "strides": conv(strides=(2, 3)),
    "dilation": conv(rhs_dilation=(2, 1)),
    "groups": conv(KERNEL[:, :, :2], feature_group_count=2),
    "other layouts": conv(KERNEL.transpose(3, 1, 2, 0), axes=("NWHC", "OWIH", "NCWH")),
    "a window cut along an axis with no index": window([2], (3, 4, 4)),
    "broadcasts": lambda x: jnp.concatenate([x, jnp.broadcast_to(KERNEL[0, 0, 0], x.shape)], 1),
    "a stack": lambda x: jnp.stack([x, 2 * x], 2),
    "a constant for each colour": lambda x: x[..., :3] - KERNEL[0, 0, 0, :3],
    "a norm that grows": lambda x: cpu_kernels.standardise(x[..., :1], 0.1) + KERNEL[0, 0, 0],
}
REFUSED = {
    "transposed convolution": conv(lhs_dilation=(2, 2)),
    "negative padding": conv(padding=((-1, 0), (0, 0))),
    "a pad that shifts": lambda x: lax.pad(x, 0.0, [(0, 0, 0), (1, -1, 0), (0, 0, 0), (0, 0, 0)]),
    "a reshape that transposes": lambda x: lax.reshape(x, x.shape, dimensions=(0, 2, 1, 3)),
    "a window past the edge": window([6], (3, 6, 4)),
    "a sum over no axes": lambda x: lax.reduce_sum(x, ()),
    "a multiple of the batch": lambda x: x.reshape(-1, 4) + jnp.ones((x.shape[0] * 42, 4)),
    "two summed axes": lambda x: jnp.tensordot(x, np.ones((6, 4, 2), np.float32)),
    "a wider sum": lambda x: jnp.dot(
        *[x[:, 0, 0].astype(jnp.int8), np.ones((4, 2), np.int8)], preferred_element_type=jnp.int32
    ),
    "a loop": lambda x: lax.scan(lambda x, _: (x * x, None), x, length=2)[0],
    "an approximate GELU": jax.jit(jax.nn.gelu),
    "a softmax along another axis": lambda x: jax.jit(jax.nn.softmax, static_argnums=1)(x, 1),
    "an unknown primitive": jnp.sin,
}


@pytest.mark.parametrize("name", FAITHFUL)
def test_parameters_are_carried_over(name):
    session = runtime().InferenceSession(converted(FAITHFUL[name]).SerializeToString())
    np.testing.assert_allclose(session.run(None, {"images": X})[0], jax.jit(FAITHFUL[name])(X), atol=1e-5)


@pytest.mark.parametrize("name", REFUSED)
def test_what_would_be_dropped_is_refused(name):
    with pytest.raises(UserError, match="cannot convert"):
        converted(REFUSED[name])
