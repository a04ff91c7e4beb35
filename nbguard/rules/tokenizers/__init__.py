"""Vocabularies with entries that break a tokenizer."""
