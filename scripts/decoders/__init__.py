"""Tiny language and speech models in each exporter's form, and the tokens that ONNX Runtime decodes with a model."""
