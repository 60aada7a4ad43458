"""Corpora as people have them: one module a corpus, over shared table and media readers."""
