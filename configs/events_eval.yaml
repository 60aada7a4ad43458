# Whole lifetimes of events, in order, with the extra columns.
ragged: {tok: {width: 48}}
dtypes: {tok: int32}
columns: [seed]
batch_size: 32
bucket: false
