"""Saving predictors, opening those of earlier releases, and sharing them."""
