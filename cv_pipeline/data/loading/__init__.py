"""From a data set to batches: the pack, the samplers and the DataModule."""
