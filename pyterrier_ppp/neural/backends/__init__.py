"""The ways of running a backbone: as transformers does, or on our tuned path."""
