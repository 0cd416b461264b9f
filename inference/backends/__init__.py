"""What runs a graph: TensorRT, and ONNX Runtime on CUDA or the CPU."""
