# Video for a language model, as Qwen3-VL samples and sizes it. Give `spans` a table of conversations.
fields: [video]
frames: {fps: 2, least: 4, most: 768, multiple: 2}
stages:
  - fit:
      field: video
      pixels: {low: 131072, high: 786432}  # 128 to 768 tokens of 32 x 32
      multiple: 32
      total: 235929600  # 115,200 tokens, each for two frames
      interpolation: bicubic
  - channels_first: video
batch_size: 1
shuffle: true
