"""A fitted model as one ONNX graph, from raw columns to its answers. Needs the extra ``onnx``."""
