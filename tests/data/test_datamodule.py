import torch

from captionplan.data.batch import NO_REGION, Scaling
from captionplan.data.batching import Batches, Deal
from captionplan.data.datamodule import CaptionDataModule, epoch_order
from captionplan.data.vocabulary import EOS


def test_a_batch_holds_each_image_with_all_its_captions_and_plans(dataset):
    batch = Batches(dataset, None, max_words=30)[[3, 0]]
    texts = [dataset.vocabulary.decode(words) for words in batch.captions.words.tolist()]
    assert texts == dataset.images[3].references + dataset.images[0].references
    assert batch.captions.image.tolist() == batch.plans.image.tolist() == [0] * 5 + [1] * 5
    assert batch.regions.mask.sum(dim=1).tolist() == [len(dataset.stored(i).features) for i in (3, 0)]
    assert [r for r in batch.plans.regions[5].tolist() if r != NO_REGION] == dataset.plans[0].tolist()


def test_a_cut_caption_has_no_end_and_no_plan_for_what_was_cut(dataset):
    batch = Batches(dataset, None, max_words=3)[list(range(10))]
    assert batch.captions.words.shape[1] == 3
    assert not (batch.captions.words == EOS).any()
    assert batch.plans.regions.shape[1] == 1


def test_scaling_standardises_real_regions(dataset):
    scaling = Scaling.measure([dataset.stored(i) for i in range(20)])
    regions = Batches(dataset, scaling, 20)[list(range(20))].regions
    spread, mean = torch.std_mean(regions.features[regions.mask], dim=0, correction=0)
    torch.testing.assert_close((mean, spread), (torch.zeros(64), torch.ones(64)))


def test_the_order_follows_from_seed_and_epoch_alone():
    def order(seed, epoch):
        torch.rand(1)
        return epoch_order(range(25), 10, seed, epoch)

    assert order(0, 1) == order(0, 1)
    assert order(0, 0) != order(0, 1) != order(1, 1)
    assert sorted(image for batch in order(0, 1) for image in batch) == list(range(25))


def test_a_batch_is_dealt_as_evenly_as_it_goes():
    assert [list(Deal([7] * 10, rank, 4).own) for rank in range(4)] == [[0, 1, 2], [3, 4, 5], [6, 7], [8, 9]]


def test_workers_read_what_the_main_process_reads(dataset):
    alone, helped = (
        list(CaptionDataModule(Batches(dataset, None, 20), 8, workers=n).train_dataloader()) for n in (0, 2)
    )
    plain = [
        [batch._replace(plans=vars(batch.plans), captions=vars(batch.captions)) for batch in own]
        for own in (alone, helped)
    ]
    torch.testing.assert_close(*plain, rtol=0, atol=0)
    assert sorted(torch.cat([batch.images for batch in alone]).tolist()) == dataset.split("train")
