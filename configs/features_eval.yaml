# Timed features in a fixed order. Pass the training fold's statistics as `stats`.
normalize: {text: zscore, audio: zscore, vision: zscore}
columns: [sentiment, polarity, duration_s]
aliases: {word_intervals: text_intervals}
batch_size: 32
bucket: true
