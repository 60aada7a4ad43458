# Utterances in order, each once.
columns: [text, label_id, id, dialogue_id, utterance_id]
batch_size: 8
bucket: false
