"""The only code that knows a trainer, a stock DataLoader or a WebLoader method.

Where a library has no public way to do what we need, its private names are used here and nowhere
else. tests/trainers/test_seams.py lists them, and fails by name when a library drops one.
"""
