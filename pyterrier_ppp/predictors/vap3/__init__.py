"""VAP3: the paper's pair network and our default probe."""
