"""Where the frames to predict on come from."""
