"""TFDS, image folders and .npz files as one dataset type, and the batches made from it."""
