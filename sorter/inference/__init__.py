"""Network inference on arrays, with TensorRT or ONNX Runtime."""
