//! Runs one ONNX model across every accelerator in a machine.
