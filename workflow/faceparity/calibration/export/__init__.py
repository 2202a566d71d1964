"""A fitted calibrator as an ONNX graph, for services that are not written in Python."""
