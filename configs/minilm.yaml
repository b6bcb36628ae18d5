# yaml-language-server: $schema=run.schema.json
# Embeds each token of two sentences with MiniLM. The first run downloads its 90 MB from the Hugging Face Hub.
model: hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx
inputs: sentences.npz
