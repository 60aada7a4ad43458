# Action recognition, as VideoMAE is tested: 5 clips of each video, and 3 crops of each clip.
fields: [video]
frame_step: 4
window: 16
clips: 5
stages:
  - resize: {field: video, size: 224}
  - crop: {field: video, size: 224, views: 3}
  - channels_first: {field: video, before_time: true}
  - to_device
  - standardize: {field: video, mean: [123.675, 116.28, 103.53], std: [58.395, 57.12, 57.375]}
pad_to: 16
pad_values: {video: edge, frame_times: edge}
batch_size: 5
