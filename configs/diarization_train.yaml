# Speaker segmentation as in pyannote: 10 s at a random place, from recordings drawn by duration.
# `speakers` has the turns of RTTM files, or is Frames. Set epoch_size to the chunks of an epoch.
fields: [audio, speakers]
fps: 50
pool: {speakers: frames}
sample_rate: {audio: 16000}
window: 10s
clips: 1
weights: source_duration
stages:
  - mono: audio
  - add_noise: {field: audio, snr_db: {low: 5, high: 15}, prob: 0.5}
pad_to: 10s
batch_size: 32
shuffle: true
