# Speech synthesis as in F5-TTS: Vocos's mel at 24 kHz, with time last.
# Give stages.tokenize.tokenizer a model to turn that on.
fields: [audio]
where: source_duration >= 0.3 and source_duration <= 30
fps: 93.75  # A frame is a hop of 256 samples.
sample_rate: {audio: 24000}
stages:
  - mono: audio
  - log_mel: {field: audio, into: mel, bins: 100, style: vocos}
  - transpose: mel
  - tokenize: {column: text, into: tokens}
pad_values: {tokens: -1}
frame_budget: 38400
max_batch: 64
shuffle: true
