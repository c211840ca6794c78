"""A CNN in Keras and a transformer in JAX, called and printing like `workloads.py`."""

import hashlib
import statistics
import sys
import time
from itertools import pairwise

import numpy as np

STEPS = 30
moments = []


def keras_cnn():
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    blocks = [
        layer
        for width in (32, 64, 128)
        for layer in (
            layers.Conv2D(width, 3, padding="same"),
            layers.BatchNormalization(),
            layers.ReLU(),
            layers.MaxPool2D(),
        )
    ]
    model = keras.Sequential(
        [keras.Input((32, 32, 3)), *blocks, layers.Flatten(), layers.Dense(256), layers.Dense(10)]
    )
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    clock = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_, **logs: moments.append(time.perf_counter())
    )
    images, labels = (
        np.random.rand(160 * STEPS, 32, 32, 3).astype("float32"),
        np.random.randint(10, size=160 * STEPS),
    )
    model.fit(images, labels, batch_size=160, callbacks=[clock], verbose=0)
    return model.get_weights()


def jax_transformer():
    import jax
    import optax
    from flax import linen as nn

    class Transformer(nn.Module):
        @nn.compact
        def __call__(self, tokens):
            x = nn.Embed(2000, 128)(tokens)
            for _ in range(4):
                x += nn.SelfAttention(4)(nn.LayerNorm()(x), mask=nn.make_causal_mask(tokens))
                x += nn.Dense(128)(nn.gelu(nn.Dense(512)(nn.LayerNorm()(x))))
            return nn.Dense(2000)(x)

    @jax.jit
    def step(weights, state, tokens):
        def loss(weights):
            logits = model.apply(weights, tokens[:, :-1])
            return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()

        updates, state = optimizer.update(jax.grad(loss)(weights), state, weights)
        return optax.apply_updates(weights, updates), state

    model, optimizer = Transformer(), optax.adamw(1e-3)
    batches = np.random.default_rng(0).integers(2000, size=(STEPS, 18, 65))
    weights = model.init(jax.random.key(0), batches[0, :, 1:])
    state = optimizer.init(weights)
    for tokens in batches:
        weights, state = jax.block_until_ready(step(weights, state, tokens))
        moments.append(time.perf_counter())
    return jax.tree.leaves(weights)


if __name__ == "__main__":
    weights = {"keras": keras_cnn, "jax": jax_transformer}[sys.argv[1]]()
    print("step_ms", 1000 * statistics.median(end - start for start, end in pairwise(moments)))
    print("result", hashlib.sha256(b"".join(np.asarray(w).tobytes() for w in weights)).hexdigest()[:16])
