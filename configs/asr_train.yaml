# Speech recognition as in icefall: three speeds, noise, Lhotse's features and its SpecAugment.
# Give stages.add_noise.noise a pack, and stages.tokenize.tokenizer a model, to turn those on.
fields: [audio]
where: source_duration >= 1 and source_duration <= 20
fps: 100
sample_rate: {audio: 16000}
speed: [0.9, 1, 1.1]
stages:
  - mono: audio
  - add_noise: {field: audio, snr_db: {low: 10, high: 20}, prob: 0.5}
  - log_mel: {field: audio, into: mel, bins: 80, style: lhotse}
  - all_of:
      prob: 0.9
      stages:
        - time_warp: {field: mel, farthest: 0.8s}
        - frequency_mask: {field: mel, longest: 27, count: 2, fill: mean}
        - time_mask: {field: mel, longest: 1s, count: 10, share: 0.15, fill: mean}
  - tokenize: {column: text, into: tokens}
pad_values: {mel: -23.025850929940457, tokens: -100}  # ln(1e-10)
frame_budget: 200s
shuffle: true
