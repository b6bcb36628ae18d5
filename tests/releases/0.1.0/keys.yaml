# Every key under its own name, with maps and lists as values.
model: model.onnx
devices: [cpu]
no_fallback: true
policy: priority
pins: {relu: cpu, "op:MatMul": cpu}
precision: model
memory_limits: {cpu: 64MiB}
timeout: 30.5
loop_limit: 1000
measuring_budget: 1min
queue_depth: 4
splits: {cpu: "equally:1"}
options: {vulkan.matrices: false}
plugins: []
inputs:
  image:
    file: pixels.png
    resize: [1, 2]
    color: rgb
    layout: nchw
    scale: 1
    mean: [2, 4, 6]
    std: [1, 2, 3]
  offset: offset.npy
shapes: {image: [1, 3, 1, 2]}
outputs:
  scores: {top: 2, labels: labels.txt}
output: results.npz
threads: 1
cache_dir: kernels
json: true
runs: 3
resident: true
profile: true
trace: trace.json
html: plan.html
