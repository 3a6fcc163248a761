import torch

from captionplan.data.batch import NO_REGION, Plans
from captionplan.data.vocabulary import PAD

PLANS = Plans(
    regions=torch.tensor([[1, 2], [1, 2], [1, 2], [3, NO_REGION]]),
    image=torch.tensor([0, 0, 0, 1]),
    words=torch.tensor([[11, 12], [11, 22], [11, 12], [13, PAD]]),
    scores=torch.tensor([[0.5, 0.25], [0.5, 0.75], [0.5, 0.25], [1.0, 0.0]]),
)


def steps(plans):
    rows = zip(plans.regions.tolist(), plans.words.tolist(), plans.scores.tolist(), strict=True)
    return [list(zip(*row, strict=True)) for row in rows]


def test_a_steps_region_word_and_score_stay_together():
    assert steps(PLANS.reorder(torch.tensor([[1, 0]] * 4))) == [row[::-1] for row in steps(PLANS)]
    chosen = PLANS.select(torch.tensor([3, 1]))
    assert (steps(chosen), chosen.image.tolist()) == ([steps(PLANS)[3], steps(PLANS)[1]], [1, 0])


def test_plans_of_different_lengths_mix():
    longer = PLANS.continued(torch.tensor([[1, 2, 0]] * 3 + [[3, 0, 1]]))
    mixed = steps(longer.where(torch.tensor([True, False, False, False]), PLANS))
    assert mixed[0] == [(1, 11, 0.5), (2, 12, 0.25), (0, PAD, 0)]
    assert mixed[1] == [(1, 11, 0.5), (2, 22, 0.75), (NO_REGION, PAD, 0)]


def test_plans_that_differ_only_in_a_word_are_different():
    different, rows = PLANS.unique()
    assert len(different.image) == 3
    assert steps(different.select(rows)) == steps(PLANS)


def test_a_plan_moves_whole_and_unpacks_as_the_protocol_says():
    moved = PLANS.to("meta")
    assert all(part.is_meta for part in vars(moved).values())
    regions, image = PLANS
    assert (regions is PLANS.regions, image is PLANS.image) == (True, True)
