"""The one importer: every kind of model reaches the graph through ONNX."""
