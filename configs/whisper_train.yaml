# Fine-tuning Hugging Face's Whisper: a batch is ready for model(**batch).
# Give stages.tokenize.tokenizer the processor's tokenizer. For large-v3, set stages.log_mel.bins to 128.
fields: [audio]
where: source_duration <= 30
fps: 100
sample_rate: {audio: 16000}
stages:
  - mono: audio
  - log_mel: {field: audio, into: mel, bins: 80, style: whisper, pad_to: 30s}
  - transpose: mel
  - tokenize: {column: text, into: tokens, skip: 1}  # The model adds the start token itself.
pad_values: {tokens: -100}
keys: {input_features: mel, labels: tokens}
batch_size: 16
shuffle: true
