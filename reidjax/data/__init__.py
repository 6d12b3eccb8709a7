"""Records, folder layouts, decoding, sampling, batches and augmentation."""
