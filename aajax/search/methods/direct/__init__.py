"""The default search for a pretrained model, which scores each operation by itself.

It uses the features and the linear head of `features/`. Operations race: all get a few images, and
only those that might still win get more. The score needs no labels if there is a target.
"""
