"""NN-QPP: the paper's method and our default, over one store of past queries."""
