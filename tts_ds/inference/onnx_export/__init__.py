"""Exports a model as one ONNX graph from ids to samples, in the form that Piper and sherpa-onnx run."""
