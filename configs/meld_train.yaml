# Utterances, with each emotion drawn equally often.
columns: [text, label_id, id, dialogue_id, utterance_id]
balance: label_id
batch_size: 8
bucket: false
drop_last: true
shuffle: true
