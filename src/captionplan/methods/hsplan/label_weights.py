"""What each region attends to among its label words, as the paper's Figure 3 draws it."""

from captionplan.data.image import ImageFeatures
from captionplan.methods.base import Method
from captionplan.methods.hsplan.network import HSPlan

WEIGHTS, LEAST_WEIGHT = 5, 0.005  # that are drawn for a region


def label_weights(model: Method[HSPlan], image: ImageFeatures) -> list[list[tuple[str, float]]]:
    """Each region's heaviest label words, or none for a model without reconstruction."""
    regions, kind = model.regions([image]), model.checkpoint.kind
    with model.computing():
        weights = model.network.reconstruction.label_weights(regions)
    if weights is None:
        return [[] for _ in image.boxes]
    names = [name.partition(",")[0] for name in kind.objects + kind.attributes]
    found = []
    for labels, own in zip(regions.labels[0].tolist(), weights[0].tolist(), strict=True):
        pairs = [
            (names[label], weight)
            for label, weight in zip(labels, own, strict=True)
            if weight >= LEAST_WEIGHT
        ]
        found.append(sorted(pairs, key=lambda pair: -pair[1])[:WEIGHTS])
    return found
