"""Samples or chunks for people to look at: cards of lanes, as a page or a contact sheet."""
