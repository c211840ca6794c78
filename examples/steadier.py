"""Is AdaGrad steadier than Adam, or a GRU than an LSTM? A small recurrent net to ask `samebits drift`.

samebits drift --b-command 'python steadier.py --optimizer adagrad --rate 0.1' python steadier.py
"""

import argparse

import keras
import numpy as np

import samebits

CELLS = {"lstm": keras.layers.LSTM, "gru": keras.layers.GRU}
OPTIMIZERS = {"adam": keras.optimizers.Adam, "adagrad": keras.optimizers.Adagrad}

parser = argparse.ArgumentParser()
parser.add_argument("--cell", choices=CELLS, default="lstm")
parser.add_argument("--optimizer", choices=OPTIMIZERS, default="adam")
parser.add_argument("--rate", type=float, default=0.01)
options = parser.parse_args()

# The task is to recall the product of two earlier inputs, through noise.
data = np.random.default_rng(0)
x = data.normal(size=(2600, 12, 2)).astype("float32")
y = x[:, -4, :1] * x[:, -2, 1:] + 0.3 * data.normal(size=(2600, 1)).astype("float32")

keras.utils.set_random_seed(0)
model = keras.Sequential([keras.Input((12, 2)), CELLS[options.cell](16), keras.layers.Dense(1)])
model.compile(OPTIMIZERS[options.optimizer](options.rate), "mse")
model.fit(x[:1600], y[:1600], batch_size=32, epochs=20, verbose=0)

loss = model.evaluate(x[1600:], y[1600:], batch_size=1000, verbose=0)
samebits.mark("loss", loss)
print(f"held-out loss {loss:.6f}")
