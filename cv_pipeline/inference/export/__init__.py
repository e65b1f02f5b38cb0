"""Writing a network for other runtimes, and proving that the file predicts what the network does."""
