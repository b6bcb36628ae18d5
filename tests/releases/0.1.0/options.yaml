# Keys spelled as their options are, with the options' text as values.
model: model.onnx
device: CPU:0,cpu
no-fallback: true
policy: latency
pin: op:Relu=cpu
precision: f16
memory-limit: cpu=1.5GB
timeout: 30000ms
loop-limit: 1000
measuring-budget: 5s
queue-depth: 2
split: cpu=counts:1
option: vulkan.matrices=false
plugin: []
input: inputs.npz
shape: image=1x3x1x2
cache-dir: kernels
