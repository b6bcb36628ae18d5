# A folder of requests.
model: model.onnx
devices: cpu
policy: throughput
memory-limits: {cpu: 1GiB}
inputs:
  image: {folder: frames, resize: [3, 2], color: gray, scale: 1}
  offset: {file: inputs.npz}
outputs:
  scores: {labels: labels.txt}
output: results
