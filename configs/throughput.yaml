# yaml-language-server: $schema=run.schema.json
# Names each image in a folder, with every device that pays taking requests at once.
model: digits.onnx
policy: throughput
inputs:
  image: {folder: digits, resize: [8, 8]}
outputs:
  probabilities: {top: 1, labels: digits.txt}
