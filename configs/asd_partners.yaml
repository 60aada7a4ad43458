# Face tracks with two others of the same scene beside each, as LoCoNet takes them.
fields: [faces, labels, audio]
fps: 25
window: 200
jitter: true
partners:
  others: {same: video_id, align: start_sec, min_overlap: 0.5, count: 2, fields: [faces, labels]}
normalize: {audio: loudness}
augment:
  faces: {effects: [none, mirror, crop, rotate], crop_scale: [0.7, 1.0], rotate_degrees: 15}
  audio: {audio_mix_prob: 0.5, audio_snr_db: [-5, 5]}
dtypes: {labels: float32}
frame_budget: 800
max_batch: 16
shuffle: true
