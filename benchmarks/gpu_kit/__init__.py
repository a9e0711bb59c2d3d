"""The GPU kit: docs/internals/gpu-kit.md. Only modules with processes of their own import more than Python has."""
