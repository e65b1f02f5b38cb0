"""From files on disk to augmented batches. All up to the pack works without importing torch."""
