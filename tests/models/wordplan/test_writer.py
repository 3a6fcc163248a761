import pytest
import torch

from captionplan.data.vocabulary import BOS, EOS, PAD, UNK
from captionplan.models.wordplan.network import PlanStepper, PlanWriter
from captionplan.models.wordplan.settings import Tuning, WordPlanConfig
from captionplan.models.wordplan.words import content_words, follows, training_plans, unpadded

WORDS = torch.tensor([[4, 7, 5, 9, 7, EOS], [9, 4, 8, 6, 5, EOS]])
PLANS = torch.tensor([[7, 9, PAD], [8, 5, 11]])
ROWS = torch.arange(2)


def writer(plan="ordered"):
    torch.manual_seed(0)
    return PlanWriter(WordPlanConfig(width=16, heads=2, feed_forward=16, plan=plan), 12).eval()


@pytest.mark.parametrize("plan", ["ordered", "unordered"])
def test_cached_decoding_equals_teacher_forcing(plan):
    network = writer(plan)
    memory = network.remember(PLANS, torch.randn(2, 3, 16), torch.tensor([[1, 1, 0], [1, 1, 1]]).bool())
    stepper = PlanStepper(network, memory, 6)
    previous = torch.cat([torch.full((2, 1), BOS), WORDS[:, :-1]], dim=1)
    stepped = torch.cat([stepper.step(words[:, None]) for words in previous.T], dim=1)
    torch.testing.assert_close(stepped.flatten(0, 1), network(WORDS, ROWS, memory), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("plan", "matters"), [("ordered", True), ("unordered", False)])
def test_only_an_ordered_writer_sees_the_order(plan, matters):
    network, swapped = writer(plan), PLANS[:, [1, 0, 2]]
    one, other = (network(WORDS, ROWS, network.remember(plans)) for plans in (PLANS, swapped))
    assert torch.allclose(one, other, atol=1e-4) != matters


def test_companions_change_nothing():
    network = writer()
    alone = network(WORDS[:1], ROWS[:1], network.remember(PLANS[:1]))
    torch.testing.assert_close(alone, network(WORDS, ROWS, network.remember(PLANS))[:6], atol=1e-4, rtol=1e-4)


def test_an_unknown_word_can_be_written_only_while_its_step_waits():
    network = writer()
    stepper = PlanStepper(network, network.remember(torch.tensor([[7, 12]])), 6)
    possible = [bool(stepper.step(torch.tensor([[word]]))[0, 0, 12].isfinite()) for word in (BOS, 7, 4, 12)]
    assert possible == [False, True, True, False]


def test_every_training_caption_follows_its_plan():
    content = content_words(["<pad>", "<bos>", "<eos>", "<unk>", "a", "on", "dog", "red", "runs", "grass"])
    generator = torch.Generator().manual_seed(0)
    captions = torch.randint(4, 10, (500, 7), generator=generator)
    hidden, plans = training_plans(captions, content, torch.rand(500, 8, generator=generator), Tuning())
    assert all(map(follows, map(unpadded, plans.tolist()), hidden.tolist()))
    assert set(plans.unique().tolist()) == {PAD, UNK, 6, 7, 8, 9}
    assert set((plans != PAD).sum(dim=1).tolist()) == {0, 1, 2, 3, 4}


@pytest.mark.parametrize(
    ("caption", "obeys"), [("x a y b a", True), ("b a", False), ("b a b", False), ("a", False)]
)
def test_a_plan_is_followed_by_first_mentions(caption, obeys):
    assert follows(["a", "b"], caption.split()) == obeys
