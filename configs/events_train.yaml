# Whole lifetimes of events, shuffled. `exclude: null` adds the extra columns.
exclude: [delay, kappa, corrected, reverted, gold_val_hash, rec_val_hash]
ragged: {tok: {width: 48}}
dtypes: {tok: int32}
columns: [seed]
batch_size: 32
bucket: true
drop_last: true
shuffle: true
