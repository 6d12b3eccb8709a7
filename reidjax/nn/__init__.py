"""Precision policy, layers, attention, CPU kernels and gradient reversal."""
