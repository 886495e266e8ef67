"""Small models that learn from a table of features."""
