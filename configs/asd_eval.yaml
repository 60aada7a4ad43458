# Face tracks for active speaker detection: whole tracks, every frame once, in a fixed order.
fields: [faces, labels, audio]
fps: 25
normalize: {audio: loudness}
targets: {from: labels, history: [0.8, 0.6, 0.4, 0.2], future: [0.2, 0.4]}
dtypes: {labels: float32}
frame_budget: 8192
min_batch: 1
max_batch: 64
collate: pad
