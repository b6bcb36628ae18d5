# yaml-language-server: $schema=run.schema.json
# Names a photograph with ResNet-18. Run scripts/export_classifier.py first: it makes the folder resnet18.
model: resnet18/model.onnx
inputs:
  image:
    file: resnet18/coffee.png
    resize: [224, 224]
    mean: [0.485, 0.456, 0.406]
    std: [0.229, 0.224, 0.225]
outputs:
  probabilities: {top: 5, labels: resnet18/labels.txt}
