from itertools import permutations

import numpy as np
import pytest
import torch

from captionplan.data.batch import NO_REGION, Captions, Plans
from captionplan.data.batching import Batches
from captionplan.models.captioner import Sizes
from captionplan.models.hsplan.network import HSPlan, HSPlanConfig
from captionplan.models.hsplan.planner import arbitrary_places, with_tail
from captionplan.runtime.errors import InputError
from captionplan.vision.features import only_regions
from captionplan.vision.image import NO_LABEL
from tests.samples import images, network, regions

FORMS = ["prefix", "full"]
WORDS = torch.tensor([[5, 9, 7, 2]])


def close(a, b):
    return torch.allclose(a, b, atol=1e-4)


def plans(*rows):
    return Plans.of([np.array(row, dtype=int) for row in rows], torch.zeros(len(rows), dtype=torch.long))


def logits(model, image, plan=None):
    memory = model.encode(regions([image]), None if plan is None else plans(plan))
    return model.word_logits(memory, Captions(WORDS, torch.tensor([0])))


@pytest.mark.parametrize("form", [*FORMS, "none"])
def test_padding_and_batch_companions_change_nothing(dataset, form):
    model, batches = network(plan=form), Batches(dataset, None, 20)

    def outputs(chosen):
        batch = batches[chosen]
        given, own = model.encode(batch.regions, batch.plans), model.encode(batch.regions)
        found = [model.word_logits(memory, batch.captions) for memory in (given, own)]
        if model.pointer:
            found.append(
                model.pointer.log_likelihood(model.reconstruction(batch.regions), batch.regions, batch.plans)
            )
        return found

    assert not batches[list(range(8))].regions.mask.all()
    alone = zip(*(outputs([image]) for image in range(8)), strict=True)
    for together, parts in zip(outputs(list(range(8))), alone, strict=True):
        assert close(together, torch.cat(parts))


@pytest.mark.parametrize("form", [*FORMS, "none"])
def test_shuffling_stored_regions_changes_nothing(form):
    model = network(plan=form)
    for image in images():
        order = np.random.default_rng(0).permutation(len(image.features))
        shuffled, moved = only_regions(image, order), np.argsort(order)
        assert close(logits(model, image), logits(model, shuffled))
        assert close(logits(model, image, [2, 0]), logits(model, shuffled, moved[[2, 0]]))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("encoded", [True, False])
def test_the_plan_changes_the_caption_unless_position_encoding_is_off(form, encoded):
    model, image = network(plan=form, position_encoding=encoded), images()[0]
    for other in ([1, 0], [2]):
        assert close(logits(model, image, [0, 1]), logits(model, image, other)) != encoded


@pytest.mark.parametrize("form", FORMS)
def test_a_model_follows_the_plan_that_it_reports(form):
    model = network(plan=form)
    own, given = (model.stepper(model.encode(regions(), p), 4) for p in (None, model.plan(regions())))
    assert close(own.step(torch.ones(6, 1, dtype=torch.long)), given.step(torch.ones(6, 1, dtype=torch.long)))


@pytest.mark.parametrize("reconstruction", [True, False])
def test_labels_matter_only_with_reconstruction(reconstruction):
    model, seen = network(reconstruction=reconstruction), regions()
    unlabelled = model.reconstruction(seen._replace(labels=torch.full_like(seen.labels, NO_LABEL)))
    assert unlabelled.isfinite().all()
    assert close(model.reconstruction(seen), unlabelled) != reconstruction


def test_reconstruction_is_equations_2_to_5():
    module, seen = network(boxes=False, global_feature=False).reconstruction, regions()
    for region in range(4):
        labels = seen.labels[0, region]
        words = module.labels.embedding.weight[labels[labels != NO_LABEL]]
        visual = module.project(seen.features[0, region]).relu()
        attended = (words @ visual).softmax(dim=0) @ words
        assert close(module(seen)[0, region], module.norm(visual + module.labels.mix(attended).relu()))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("seed", range(3))
def test_the_pointer_never_repeats_or_picks_padding(form, seed):
    model, seen = network(plan=form, seed=seed), regions()
    for may_stop in (True, False):
        for plan, count in zip(
            model.plan(seen, may_stop).regions.tolist(), seen.mask.sum(1).tolist(), strict=True
        ):
            picked = [region for region in plan if region != NO_REGION]
            assert plan[: len(picked)] == picked
            assert len(set(picked)) == len(picked)
            assert set(picked) <= set(range(count))
            assert len(picked) == count or (form == "prefix" and may_stop)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("seed", range(3))
def test_plan_probabilities_sum_to_one_and_the_cached_pointer_is_greedy_on_them(form, seed):
    model, seen = network(plan=form, seed=seed), regions([only_regions(images()[0], [0, 1, 2, 3])])
    every = [plan for n in (range(5) if form == "prefix" else [4]) for plan in permutations(range(4), n)]
    likelihood = model.pointer.log_likelihood(model.reconstruction(seen), seen, plans(*every)).exp().tolist()
    assert sum(likelihood) == pytest.approx(1, abs=1e-4)

    def mass(start):
        return sum(
            p for plan, p in zip(every, likelihood, strict=True) if (*plan, "stop")[: len(start)] == start
        )

    best = ()
    while "stop" not in best:
        best = max(((*best, choice) for choice in (0, 1, 2, 3, "stop")), key=mass)
    assert [region for region in model.plan(seen).regions[0].tolist() if region != NO_REGION] == list(
        best[:-1]
    )


def test_unmentioned_regions_follow_by_confidence():
    seen = regions()
    shortest = int(seen.mask.sum(dim=1).argmin())
    count = int(seen.mask[shortest].sum())
    full = (
        with_tail(Plans(torch.tensor([[2, 0, NO_REGION]]), torch.tensor([shortest])), seen)
        .regions[0]
        .tolist()
    )
    tail = sorted(set(range(count)) - {2, 0}, key=lambda region: -seen.confidence[shortest, region])
    assert full == [2, 0, *tail] + [NO_REGION] * (len(full) - count)


def test_the_order_without_a_plan_says_nothing_about_confidence():
    seen = regions(images(300))
    first = seen.ranks[arbitrary_places(seen) == 0]
    assert (first == 0).float().mean().item() == pytest.approx(
        (1 / seen.mask.sum(dim=1)).mean().item(), abs=0.07
    )


def test_features_without_labels_are_refused_with_the_remedy():
    with pytest.raises(InputError, match=r"model\.reconstruction=false model\.plan=none"):
        HSPlan(HSPlanConfig(), Sizes(8, 8, 0, 10))


@pytest.mark.parametrize("form", ["prefix", "full"])
def test_the_pointers_likeliest_plans_are_those_of_brute_force(form, monkeypatch):
    """With four regions and three steps searched, a plan that runs out of steps has one way to go on."""
    model, batch = network(plan=form), regions([only_regions(image, [0, 1, 2, 3]) for image in images(2)])
    monkeypatch.setattr("captionplan.models.hsplan.planner.STEPS_SEARCHED", 4 if form == "prefix" else 3)
    every = [plan for n in ([1, 2, 3, 4] if form == "prefix" else [3]) for plan in permutations(range(4), n)]
    found = model.likeliest_plans(batch, 80)
    for image in range(2):
        plans = Plans.of([np.array(plan) for plan in every], torch.full((len(every),), image))
        scores = model.pointer.log_likelihood(model.reconstruction(batch), batch, plans)
        scores -= scores.logsumexp(0) if form == "prefix" else 0  # the search leaves out the empty plan
        steps = torch.tensor([min(len(plan) + 1, 4) for plan in every])
        best = plans.regions[(scores / steps).argsort(descending=True)]
        assert torch.equal(found[image, :5], best[:5])
        assert (found[image, len(every) :] == -1).all()
