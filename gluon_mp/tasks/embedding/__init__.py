"""Sentence embeddings: a vector for each text, for search, retrieval and finding duplicates."""
