"""From what the readers found to a checked, split data set, and the input size that suits it."""
