# An image beside an archive, which gives the other input.
model: model.onnx
devices: cpu
inputs:
  - inputs.npz
  - image: {file: pixels.png, color: RGB, scale: 0.5}
