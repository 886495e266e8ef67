"""Whether an answer will be right: before it is generated, and after."""
