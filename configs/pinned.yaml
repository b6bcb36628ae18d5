# yaml-language-server: $schema=run.schema.json
# Divides the CPU in two, and pins the last layer to the second part. Any two devices are used in the same way.
model: digits.onnx
splits: {cpu: "counts:1+1"}
devices: ["cpu:0.0"]
pins:
  "op:Gemm": "cpu:0.1"
  "op:Softmax": "cpu:0.1"
inputs:
  image: {file: seven.png, resize: [8, 8]}
outputs:
  probabilities: {top: 1, labels: digits.txt}
