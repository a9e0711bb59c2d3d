"""The GPU kit, which docs/internals/gpu-kit.md describes.

The runner imports only Python's own library. The modules that run as separate processes may import more.
"""
