"""A small language for kernels, which needs no C compiler. Both `int8/` and `cpu/` are written in it.

A kernel is a Python function that emits LLVM IR through `language` and `functions`. `compiler` builds it for
one of the instruction sets in `targets`, and keeps the result.
"""
