"""The search for a pretrained model, which scores policies without fine-tuning it.

The model sees each image under each operation once. After that a policy is only a set of weights
on those features, and the linear head that it would train has a closed form.
"""
