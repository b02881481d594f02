"""A recipe as the first layer of a Keras model, which is saved and loaded again. Needs keras."""

import os

os.environ["KERAS_BACKEND"] = "jax"  # before Keras is imported

import keras
import numpy as np

import aajax
from aajax import transforms as T
from aajax.data.sources.demo import read_digits  # stands in for your own data
from aajax.interop import KerasLayer

recipe = T.chain(
    T.pad_and_crop(2),
    T.policy(aajax.load_policy("cifar10").without("Invert"), fill=0),
    T.normalize(mean=0.13, std=0.31),  # the only part that also runs at inference
)

keras.utils.set_random_seed(0)
model = keras.Sequential(
    [
        keras.Input((28, 28, 1), dtype="uint8"),  # floats from 0 to 255 work too, more slowly
        KerasLayer(recipe),
        keras.layers.Conv2D(16, 5, strides=3, activation="relu"),
        keras.layers.Flatten(),
        keras.layers.Dense(10, activation="softmax"),
    ]
)
model.compile(keras.optimizers.Adam(3e-3), "sparse_categorical_crossentropy")

images, labels = read_digits()
held_out, rows = np.split(np.random.default_rng(0).permutation(len(images)), [100])
model.fit(images[rows], labels[rows], batch_size=100, epochs=2, verbose=2)
model.save("digits.keras")

loaded = keras.saving.load_model("digits.keras")  # another program must import KerasLayer first
guesses = loaded.predict(images[held_out], batch_size=100, verbose=0).argmax(axis=1)
print(f"Accuracy: {np.mean(guesses == labels[held_out]):.0%}")
