"""Records, readers, decoding, prepared sets, sampling and batches."""
