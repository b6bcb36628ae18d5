# A compiled file as the model.
model: vulkan.abreast
devices: cpu
inputs:
  image: {file: pixels.png, color: bgr, layout: nhwc, scale: 1}
  offset: offset.npy
