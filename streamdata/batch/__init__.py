"""A batch in the making: its chunks, its fields, and their rows."""
