# Robot policies, as openpi trains pi0: the present observation, and 50 actions less the state.
# Give stages.tokenize.tokenizer, and stages.subtract.mask for the joints that are to be relative.
offsets:
  action: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24,
    25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43, 44, 45, 46, 47, 48, 49]
stats: fit
stages:
  - subtract: {field: action, other: observation_state}
  - normalize: {field: [observation_state, action]}
  - pad: {field: [observation_state, action], size: 32}
  - resize: {field: observation_image*, size: [224, 224], fit: pad}
  - tokenize: {column: task, into: tokens, length: 48}
columns: [task]
batch_size: 32
shuffle: true
