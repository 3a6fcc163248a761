"""A user's backbone: a photo's quarters, each with its mean colour."""

import numpy as np

from captionplan.vision.image import FeatureKind, ImageFeatures

NAME = "tests.vision.quadrants:Quadrants"
BOXES = np.array([[0, 0, 1, 1], [1, 0, 2, 1], [0, 1, 1, 2], [1, 1, 2, 2]]) / 2


class Quadrants:
    kind = FeatureKind({"name": "quadrants", "version": 1}, 3, 3, ["dog", "cat", "ball"], [])

    def __init__(self, device):
        self.device = device

    def read(self, photos):
        for name, photo in photos.items():
            colours = np.array(photo.resize((2, 2))).reshape(4, 3) / 255
            labels, scores = colours.argmax(axis=1)[:, None], colours.max(axis=1)[:, None]
            none = np.zeros((4, 0))
            yield ImageFeatures(
                name, photo.size, colours.mean(axis=0), colours, BOXES, labels, scores, none, none
            )
