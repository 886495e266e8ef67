"""Corpus statistics, and the retrieval and relevance models that are computed from them."""
