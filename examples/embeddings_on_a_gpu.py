"""Cluster embeddings by cosine, and search them, without their leaving the card.

python examples/embeddings_on_a_gpu.py --rows 5000000    # or --backend jax, or numpy
"""

import argparse
import time

import numpy as np

import tenalgos as ta

N_TOPICS, WIDTH = 50, 384

parser = argparse.ArgumentParser()
parser.add_argument("--backend", default="cupy")
parser.add_argument("--rows", type=int, default=1_000_000)
options = parser.parse_args()
backend = ta.get_backend(options.backend)  # an error that says what to install, if it cannot run

# Stand-ins for a model's output; use np.load("embeddings.npy") for your own.
random = np.random.default_rng(0)
topics = random.integers(N_TOPICS, size=options.rows)
embeddings = random.standard_normal((options.rows, WIDTH), np.float32)
embeddings += random.standard_normal((N_TOPICS, WIDTH), np.float32)[topics]

X = backend.from_host(embeddings)  # the one copy; results stay where their input is
start = time.perf_counter()
clusters = ta.KMeans(N_TOPICS, metric="cosine", random_state=0).fit(X)
index = ta.NearestNeighbors(n_neighbors=11, metric="cosine").fit(X)
similar = backend.to_host(index.kneighbors(X[:1000], return_distance=False))[:, 1:]

print(f"{options.rows:,} x {WIDTH} on {backend.describe()}: {time.perf_counter() - start:.2f} s")
print(f"{clusters.n_iter_} iterations; labels are a {type(clusters.labels_).__module__} array")
print(
    f"Neighbours from the query's own topic: {np.mean(topics[similar] == topics[:1000, None]):.0%}"
)
