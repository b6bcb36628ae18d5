# yaml-language-server: $schema=run.schema.json
# Whisper transcribes a recording: `abreast generate configs/transcription.yaml`. Give your own with --input FILE.wav.
# First run `scripts/export_language_models.py configs/models`.
model: models/whisper-tiny
input: speech.wav
