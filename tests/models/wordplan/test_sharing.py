import pytest
import torch
import torch.nn.functional as F

from captionplan.data.vocabulary import EOS, PAD
from captionplan.models.wordplan.cues import Probe
from captionplan.models.wordplan.library import Statistics
from captionplan.models.wordplan.settings import Tuning
from captionplan.runtime.errors import InputError


def test_a_pair_is_kept_only_if_three_different_captions_have_it():
    common = [[4, 5, last, EOS, PAD] for last in (6, 7, 8)]
    statistics = Statistics(Tuning())
    statistics.add(torch.tensor(common + [[9, 10, 9, 10, EOS]] * 20), torch.arange(11) > 3)
    assert statistics.steps.tolist() == statistics.neighbours.tolist() == [[4, 5, 3]]
    assert statistics.endings.tolist() == []
    statistics.add(torch.tensor([[4, 5, 11, EOS]]), torch.arange(12) > 3, repeats=2)
    assert statistics.steps.tolist() == [[4, 5, 5]]
    assert statistics.words[[4, 9, 11], 0].tolist() == [5, 40, 2]


def photos(count, generator):
    kinds = torch.arange(count) % 4
    return 8 * torch.eye(4, 64)[kinds] + torch.randn(count, 64, generator=generator), torch.eye(4)[kinds]


@pytest.mark.parametrize(("trained", "taught"), [(12, 0), (200, 0), (200, 12)])
def test_a_distilled_probe_predicts_alike_and_holds_no_photo(trained, taught):
    generator, probe = torch.Generator().manual_seed(0), Probe(Tuning())
    probe.fit(*photos(trained, generator))
    if taught:
        probe.extend(*photos(taught, generator))
    anchors, new = probe.anchors.float(), photos(40, generator)[0]
    before = probe._predict(new)
    probe.distil()
    assert (probe._predict(new) - before).abs().mean() < 0.08
    rows = [own[:, :64].float() for own in probe.state_dict().values() if own.ndim == 2 and own.numel()]
    assert (F.normalize(torch.cat(rows), dim=1) @ anchors.T).max() < 0.9


def test_a_burst_of_shots_is_no_blend_and_one_photo_is_refused():
    generator, probe = torch.Generator().manual_seed(0), Probe(Tuning())
    summaries, shares = photos(4, generator)
    probe.fit(summaries.repeat(20, 1) + torch.randn(80, 64, generator=generator) / 50, shares.repeat(20, 1))
    anchors = probe.anchors.float()
    probe.distil()
    assert (probe.distilled.blends @ anchors.T < 0.95).all()
    probe.fit(summaries[:1], shares[:1])
    with pytest.raises(InputError, match="give them away"):
        probe.distil()
