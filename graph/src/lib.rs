//! Abreast's tensors, graphs and operators, and ONNX in and out.
