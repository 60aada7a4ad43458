# Single events, each with the tokens that lead up to it: all supervised ones, and 15% of the rest.
positions: {keep: mode_gold, count: supervised, rest: 0.15}
exclude: [dt, kappa, bind_write, bind_read, bind_slot_ent, bind_slot_attr]
ragged: {tok: {width: 256, trailing: true}}
dtypes: {tok: int32}
columns: {lt_seed: seed}
aliases: {ev_idx: start}
batch_size: 256
bucket: false
drop_last: true
shuffle: true
