"""Inference on a CPU with int8 weights. docs/engine.md describes the method.

`weights` gives a model a `matrix` or a `sparse` one for each weight, `recording` turns its pass into kernel
calls, and `program` runs them. The kernels (`rows`, `product`, `sparse`, `attention`, `scores`, `beams`) are
written in `language` and built by `compiler`.
"""
