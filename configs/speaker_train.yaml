# Speaker embeddings as in wespeaker: a random 2 s at one of three speeds, each a speaker of its own.
# Give stages.reverb.responses a pack, and the three add_noise stages one each, to turn those on.
fields: [audio]
fps: 100
sample_rate: {audio: 16000}
speed: [0.9, 1, 1.1]
window: 2s
clips: 1
stages:
  - mono: audio
  - all_of:
      prob: 0.6
      stages:
        - one_of:
            - reverb: audio
            - one_of:
                weights: [930, 426, 660]  # MUSAN's files of noise, speech and music
                stages:
                  - add_noise: {field: audio, snr_db: {low: 0, high: 15}, draw_by: file}
                  - add_noise: {field: audio, snr_db: {low: 10, high: 30}, draw_by: file}
                  - add_noise: {field: audio, snr_db: {low: 5, high: 15}, draw_by: file}
        - peak_normalize: audio
  - log_mel: {field: audio, into: mel, bins: 80, style: kaldi, taper: hamming, dither: 1}
  - standardize: {field: mel, std: 1}
  - class_ids: {column: group, into: speaker_id, per_speed: true}
pad_to: 2s
pad_values: {audio: wrap, mel: wrap}
batch_size: 128
shuffle: true
