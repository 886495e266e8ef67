"""Acting on predictions: routing queries and choosing among rewrites."""
