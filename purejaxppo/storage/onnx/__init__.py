"""A policy as an ONNX file, translated from the program that `act` traces to."""
