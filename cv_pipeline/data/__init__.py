"""From files on disk to augmented batches, a package for each stage. All up to the pack works without torch."""
