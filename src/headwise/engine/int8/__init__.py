"""Inference on a CPU with int8 weights. docs/engine.md describes the method.

`weights` replaces each of a model's weights with a quantised matrix, from `matrix` or `sparse`. `recording`
turns the model's forward pass into kernel calls, and `program` runs them.

The kernels (`rows`, `product`, `sparse`, `attention`, `scores`, `beams`) are written in the language of
`engine/vector`. They are our own because PyTorch's and oneDNN's int8 products are slow or overflow on AVX2,
and because a library's calls cannot be fused, or replayed with no Python between them.

Attention has several parts: `entries` is the cache's format, `chains` finds each row's keys and plans the
work, `block` lays keys out, `pairs` multiplies them, and `window` uses old entries' memory again.
"""
