# Action recognition: a random clip of 16 frames, 4 apart, augmented much as VideoMAE is fine-tuned.
fields: [video]
frame_step: 4
window: 16
clips: 1
stages:
  - random_resized_crop: {field: video, size: 224}
  - flip: video
  - rand_augment: {field: video, num_ops: 4, magnitude: 21, prob: 0.5}
  - channels_first: {field: video, before_time: true}
  - to_device
  - standardize: {field: video, mean: [123.675, 116.28, 103.53], std: [58.395, 57.12, 57.375]}
  - erase: {field: video, prob: 0.25, value: random}
pad_to: 16
pad_values: {video: edge, frame_times: edge}
batch_size: 8
shuffle: true
