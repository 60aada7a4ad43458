# Video generation: clips and still images in buckets of one aspect and length, from -1 to 1.
fields: [video]
frame_step: {max_fps: 24}
window: 81
clips: 1
lengths: [1, 17, 33, 49, 65, 81]
stages:
  - fit: {field: video, pixels: 65536, multiple: 16, ratios: all, interpolation: area}  # 256 x 256
  - channels_first: {field: video, before_time: true}
  - to_device
  - standardize: {field: video, mean: 127.5, std: 127.5}
batch_by: video_sizes
pixel_budget: 25952256  # 12 clips of 33 frames
shuffle: true
