"""Exports to other runtimes. Each is checked against the JAX model before it is written into place."""
