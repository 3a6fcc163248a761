"""The graphs that GCN-LSTM and SGAE read, and AAT's halting."""

import os
import pickle

import numpy as np
import pytest
import torch

from captionplan.data.batching import Batches
from captionplan.data.build import write_dataset
from captionplan.data.dataset import Dataset
from captionplan.data.readers.scene_graphs import read_scene_graphs
from captionplan.data.synthetic import KIND
from captionplan.experiments.evaluate import evaluate
from captionplan.models.layers import regions as relations
from captionplan.models.stages.sentences import sentence_graph
from captionplan.runtime.errors import InputError
from captionplan.text.trees import Merge, Parse, Span
from captionplan.training.recipes import load_recipe
from captionplan.training.train import train
from tests.samples import INVENTORY, build_network, images, regions

BOXES = [
    [0, 0, 0.4, 0.4],
    [0.1, 0.1, 0.2, 0.2],
    [0.02, 0.02, 0.42, 0.42],
    [0.5, 0.1, 0.7, 0.4],
    [0.9, 0.9, 1, 1],
]


def test_each_kind_of_spatial_relation():
    seen = regions(images(1))._replace(boxes=torch.tensor([BOXES]), mask=torch.ones(1, 5, dtype=torch.bool))
    kinds, right = relations.spatial_relations(seen)[0], relations.FIRST_DIRECTION
    assert kinds[0].tolist() == [relations.NONE, relations.INSIDE, relations.OVERLAPS, right, relations.NONE]
    assert kinds[:, 0].tolist() == [
        relations.NONE,
        relations.COVERS,
        relations.OVERLAPS,
        right + 4,
        relations.NONE,
    ]
    assert relations.nearest_edges(seen, 1)[0, [0, 4]].tolist() == [[0, 2, relations.OVERLAPS], [-1, -1, -1]]


def test_a_sentences_graph():
    words = "a black dog is chasing the ball and barks".split()  # noqa: SIM905
    parse = Parse([Span(0, 3), Span(5, 7)], [Merge(0, 3, 5, 7), Merge(0, 7, 9, 9)])
    graph = sentence_graph(words, parse, {"a", "the", "is"})
    assert graph == (["dog", "ball"], [["black", "and", "barks"], []], [[0, 1]], [["chasing"]])


def write_graphs(folder, dataset, **changes):
    folder.mkdir(exist_ok=True)
    for i, image in enumerate(dataset.images):
        count = len(dataset.stored(i).boxes)
        graph = {
            "rela_matrix": np.array([[0, 1, 410.0], [2, 0, i]][: i % 3]),
            "obj_attr": np.ones((count, 7)),
        }
        np.save(folder / f"{image.id}.npy", graph | changes)
    return folder


@pytest.mark.parametrize("name", ["gcn-lstm", "sgae"])
def test_published_graphs_reach_the_network(name, dataset, tmp_path):
    graphs = read_scene_graphs(write_graphs(tmp_path / "graphs", dataset), dataset.features, dataset.images)
    write_dataset(tmp_path / "data", dataset.features, dataset.images, 1, relations=graphs)
    related, recipe = Dataset.load(tmp_path / "data"), load_recipe(f"{name}-tiny", ["model.graph=scene"])
    assert related.stored(5).relations.tolist() == [[0, 1, 410], [2, 0, 5]]
    assert related.fingerprint != dataset.fingerprint
    network, batches = build_network(recipe, KIND, 80, INVENTORY).eval(), Batches(related, None, 20)

    def logits(batch):
        return network.word_logits(network.encode(pickle.loads(pickle.dumps(batch.regions))), batch.captions)

    batch = batches[[0, 1, 2]]  # the first has no relations
    torch.testing.assert_close(
        logits(batch), torch.cat([logits(batches[[i]]) for i in range(3)]), atol=1e-4, rtol=0
    )
    turned = batch.regions._replace(relations=batch.regions.relations[..., [1, 0, 2]])
    assert not torch.allclose(logits(batch), logits(batch._replace(regions=turned)), atol=1e-4)
    with pytest.raises(InputError, match="without `prepare --scene-graphs`"):
        train(recipe, dataset.folder, tmp_path / "run")


def test_prepare_train_and_evaluate_on_them(dataset, tmp_path, cli):
    rows = [f"{own.id}\t{own.references[0]}\t{own.split}" for own in dataset.images]
    (tmp_path / "c.tsv").write_text("\n".join(["image\tcaption\tsplit", *rows]))
    files = [
        "--captions",
        tmp_path / "c.tsv",
        "--features",
        dataset.features.path,
        "--out",
        tmp_path / "data",
    ]
    assert cli("prepare", *files, "--scene-graphs", write_graphs(tmp_path / "g", dataset)).status == 0
    changes = ["model.graph=scene", "captioner.epochs=1", "logging.wandb=disabled"]
    train(load_recipe("gcn-lstm-tiny", changes), tmp_path / "data", tmp_path / "run", "captioner")
    assert evaluate([tmp_path / "run"], tmp_path / "data").images == 4
    with pytest.raises(InputError, match="reads scene graphs"):
        evaluate([tmp_path / "run"], dataset.folder)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"obj_attr": np.ones((36, 7))}, "is of 36 regions"),
        ({"rela_matrix": np.array([[0, 50, 1]])}, "a region that its image lacks"),
        ({"other": os.getcwd}, "it asks for posix.getcwd"),
    ],
)
def test_graphs_that_do_not_fit_or_hold_code_are_refused(dataset, tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        read_scene_graphs(write_graphs(tmp_path, dataset, **changes), dataset.features, dataset.images)


@pytest.mark.parametrize(("bias", "cost", "sees"), [(30, 1, False), (0, 1.5 + 2 + 2.5, True)])
def test_aat_attends_until_it_is_confident_and_pays_for_each_step(dataset, bias, cost, sees):
    network, batch = build_network(load_recipe("aat-tiny"), KIND, 80, None), Batches(dataset, None, 20)[[0]]
    network.confidence[-1].weight.data.zero_()
    network.confidence[-1].bias.data.fill_(bias)
    logits, penalty = network.penalised_logits(network.encode(batch.regions), batch.captions)
    assert penalty.item() == pytest.approx(1e-4 * cost * len(logits))
    logits.sum().backward()
    assert network.key_value.weight.grad.any() == sees
