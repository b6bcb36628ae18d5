# yaml-language-server: $schema=run.schema.json
# Names a handwritten digit. With no `devices`, it runs on an accelerator if there is one, else on the CPU.
model: digits.onnx
inputs:
  image: {file: seven.png, resize: [8, 8], color: gray, scale: 0.00392}
outputs:
  probabilities: {top: 3, labels: digits.txt}
