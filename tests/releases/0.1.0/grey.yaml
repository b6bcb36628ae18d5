# The default scale, of 1/255.
model: model.onnx
devices: cpu
inputs:
  image: {file: pixels.png, resize: [3, 2], color: grey, layout: NCHW}
  offset: offset.npy
