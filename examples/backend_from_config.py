"""Choose the backend in a settings file, and change no other line.

python examples/backend_from_config.py laptop    # or jax, or server
"""

import sys
import tomllib
from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tenalgos as ta

profiles = tomllib.loads(Path(__file__).with_name("settings.toml").read_text("utf-8"))
settings = profiles[sys.argv[1] if len(sys.argv) > 1 else "laptop"]

X, test_X, y, test_y = train_test_split(*load_digits(return_X_y=True), random_state=0)
with ta.use_backend(settings["backend"]):  # or ta.set_backend, or TENALGOS_BACKEND
    model = ta.KNeighborsClassifier().fit(X, y)
    print(f"Accuracy {model.score(test_X, test_y):.3f} on {ta.get_backend().describe()}")
