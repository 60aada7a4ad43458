# Timed text, audio and vision features, standardised by the statistics of the selected samples.
normalize: {text: zscore, audio: zscore, vision: zscore}
stats: fit
columns: [sentiment, polarity, duration_s]
aliases: {word_intervals: text_intervals}
batch_size: 32
bucket: true
shuffle: true
