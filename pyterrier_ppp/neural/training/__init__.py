"""Fitting a head and fine-tuning an encoder."""
