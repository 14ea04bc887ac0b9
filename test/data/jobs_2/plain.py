import numpy as np


class Policy:
    def predict(self, observation, *_):
        return np.tile([1.0, 0.1], (len(observation), 1)), None
