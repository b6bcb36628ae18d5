# Lists of values, and the other spellings of an image's keys.
model: model.onnx
devices: [[cpu]]
pins: [relu=cpu, {"op:Add": cpu}]
memory_limit: [cpu=100000000]
inputs:
  - image: {file: pixels.png, colour: BGR, layout: NHWC, scale: 2, mean: 10, std: 0.5}
  - offset=offset.pb
shapes: [{offset: 6}]
outputs:
  - scores: {top: 1}
