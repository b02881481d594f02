"""Datasets from any source as one type, their splits, and the batches made from them."""
