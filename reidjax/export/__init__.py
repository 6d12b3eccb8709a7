"""Exports to other runtimes. Each is checked against the JAX model before it is written into place."""

GRAPH_FORMATS = ("onnx", "stablehlo")
"""The modules here that `write` any model's `Graph`."""
