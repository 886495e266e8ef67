"""The baselines of both papers, by the evidence that they use. docs/predictors.md gives formulas and sources."""
