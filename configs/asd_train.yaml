# Face tracks for active speaker detection: shuffled, augmented chunks.
fields: [faces, labels, audio]
fps: 25
window: 250
context: 50
jitter: true
normalize: {audio: loudness}
targets: {from: labels, history: [0.8, 0.6, 0.4, 0.2], future: [0.2, 0.4]}
augment:
  faces: {effects: [none, mirror, crop, rotate], crop_scale: [0.7, 1.0], rotate_degrees: 15}
  audio: {audio_mix_prob: 0.5, audio_snr_db: [-5, 5], substitute_audio_prob: 0, silences: [labels]}
dtypes: {labels: float32}
frame_budget: 2048
min_batch: 4
max_batch: 16
collate: crop
shuffle: true
