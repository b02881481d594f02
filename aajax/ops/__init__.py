"""Pixels: the operations, the random draw, and the two ways to run a batch.

A kernel takes one uint8 image of shape (height, width, channels) and physical arguments, and gives
the bytes that Pillow gives. Only `warp` sees an alpha channel; the others get 1 or 3 channels.
"""
