"""Fast CPU versions of the training operations, compiled on first use for this processor.

Most are written in the vector language of `engine.int8`, and run by `kernels`. The fp32 products (`matmul`,
`linear`, `logits`) and `selective_scan` are compiled by Numba, and run by `jit`.
"""
