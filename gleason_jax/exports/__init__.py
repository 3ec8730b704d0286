"""Models as files that other programs run: ONNX, and WSInfer's model folder."""
