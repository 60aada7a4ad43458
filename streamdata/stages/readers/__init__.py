"""The stages that begin every list: one for each field, which reads the chunks' own rows."""
