"""A rule as SQL, and a run as ONNX, for systems that decide without fl-fair."""
