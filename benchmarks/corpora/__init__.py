"""Synthetic corpora, each made once and kept."""
