# yaml-language-server: $schema=run.schema.json
# A chat with SmolLM2 in 4 bits: `abreast generate configs/chat.yaml`, and type. With --prompt TEXT, it answers once.
# First run `scripts/export_language_models.py configs/models`.
model: models/smollm2-int4
system: You are a helpful assistant. Answer briefly.
max_tokens: 256
temperature: 0.3
top_p: 0.9
