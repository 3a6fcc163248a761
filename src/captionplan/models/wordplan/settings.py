"""The recipe's `model` and `picking` sections. A model stores them, so a new default cannot alter it."""

from dataclasses import dataclass
from typing import Literal

from captionplan.models.captioner import BasicConfig
from captionplan.models.layers.transformer import LayerSizes
from captionplan.runtime.errors import InputError
from captionplan.runtime.settings import MOST_CAPTIONS, bounded


@dataclass(frozen=True)
class Tuning:
    """The finer numbers, most of which were chosen on coco-small's validation split."""

    # Training
    min_count: int = bounded(3, 1, 1000)  # of a word that the dataset's vocabulary lacks
    max_steps: int = bounded(8, 1, 100)  # in a plan that the writer is trained on
    least_kept: float = bounded(
        0.2, 0, 2
    )  # the share of a caption's steps that it is given is drawn between these
    most_kept: float = bounded(1.1, 0, 2)
    hidden_steps: float = bounded(
        0.02, 0, 1
    )  # the share that become UNK, so that the writer can place a word it never saw
    probe_hidden: float = bounded(
        0.15, 0, 1
    )  # the share of words that do without the probe, as those of the text will
    scst_plans: int = bounded(8, 1, 100)  # of an image's best plans, its samples follow one

    # The networks
    copy_scale: float = bounded(4.0, 0)
    prompt: str = "a photo of {}."  # for a word's text vector
    cue_scale: float = bounded(50.0, 0)  # which brings differences between cosines near 1
    cue_width: int = bounded(32, 1, 4096)
    sharpness: float = bounded(2.0, 0.01)  # of the probe's kernel
    ridge: float = bounded(0.2, 0.0001)
    probed_from: int = bounded(3, 1)  # photos that name a word

    # Retrieval
    flattening: float = bounded(0.7, 0)  # the power of a word's probability in a query
    length_power: float = bounded(0.3, 0)  # of a caption's squared norm, where a cosine would have 0.5
    retrieval_temperature: float = bounded(0.5, 0.01)
    raking_steps: int = bounded(10, 0, 1000)
    raking_rate: float = bounded(0.3, 0)
    raking_decay: float = bounded(0.3, 0)
    raking_floor: float = bounded(0.02, 1e-06)
    documents: int = bounded(1000, 1)  # for the n-grams' rarity, as in a usual test split
    captions_a_document: int = bounded(5, 1)

    # An export's drafts, which stand in for retrieved captions
    draft_words: int = bounded(40, 1)  # the likeliest, which its plans are drawn from
    draft_steps: int = bounded(6, 1, 100)
    shortest_draft: float = bounded(0.7, 0)  # a plan's length, against the sum of those words' probabilities
    longest_draft: float = bounded(1.3, 0)
    draft_temperature: float = bounded(1.0, 0.01)
    rarest: float = bounded(0.001, 1e-09, 1)  # the least share of images that an n-gram is taken to have
    unlike_references: int = bounded(4, 1)  # what an image's five count as, since they overlap

    # Plans, and picking among their captions
    plan_steps: int = bounded(6, 1, 100)
    support: float = bounded(0.3, 0)  # the weight in a plan's score of how many retrieved captions have it
    doubted_below: float = bounded(0.135, 1e-06, 1)  # a word's probability
    doubt_floor: float = bounded(0.01, 1e-06, 1)
    seldom: float = bounded(0.15, 0, 1)  # the share of a word's uses under which it is no usual ending
    broken_penalty: float = bounded(0.5, 0)  # for an ending such as "in a white", which SCST teaches
    restated_penalty: float = bounded(
        1.0, 0
    )  # for a singular with its plural, which would match more references
    spare: int = bounded(
        12, 0, 100
    )  # candidates for each further caption, so that different ones are among them
    most_spare: int = bounded(100, 0, 1000)
    most_shared: float = bounded(
        0.5, 0, 1
    )  # of two captions' content words together, for them to count as different
    recognised: float = bounded(0.2, 0, 1)  # the least probability of a familiar photo's likeliest word

    # Typed plans
    typed_probability: float = bounded(
        0.6, 0, 1
    )  # that a typed word has at least, when captions are retrieved
    typed_beam: int = bounded(6, 1, 100)
    seen: float = bounded(0.25, 0, 1)  # the probability that a thing needs, to be named before the first step
    sure_enough: float = bounded(
        0.05, 0, 1
    )  # a probability at which no word is doubted, however common it is


@dataclass(frozen=True)
class LocatingSettings:
    """Chosen on coco-small's validation photos."""

    shown_from: float = bounded(0.02, 0, 1)  # the probability of being there that a step needs for a box
    one_of_several: float = bounded(0.25, 0, 1)  # the share of the best box's score, for a plural's others
    shortlist: int = bounded(16, 1, 200)  # of the words that are looked for, when a place is to be named
    likeness_weight: float = bounded(30.0, 0)  # of a word's cosine with the place, beside its log-probability
    planner_weight: float = bounded(1.0, 0)  # of that log-probability, beside what the locator then finds
    overlap_weight: float = bounded(4.0, 0)  # of a word's box's overlap with the one that was given


@dataclass(frozen=True)
class NamingSettings:
    """Naming things beyond the model's own words. It needs English captions and SigLIP 2's features."""

    bank: Literal["none", "things-1"] = "none"
    slotted_captions: float = bounded(0.25, 0, 1)  # the share in training that have a slot for a noun
    short_captions: float = bounded(0.1, 0, 1)  # and that are cut short, under a closed plan

    # The rest were chosen on the validation photos of coco-small and `things`.
    usual_weight: float = bounded(0.6, 0, 1)  # of a name's cosine with the usual photo, which is taken off
    everyday_bonus: float = bounded(0.01, 0)  # added to the cosine of a name from the everyday lists
    own_bonus: float = bounded(0.042, 0)  # and of one of the user's own
    sharpness: float = bounded(120.0, 0)  # from cosines to logits
    specific_from: float = bounded(0.45, 0, 1)  # the probability under which a broader name is used
    sure_from: float = bounded(0.5, 0, 1)  # and under which a name is unsure
    doubted_below: float = bounded(0.0002, 0, 1)  # and under which a typed one draws a warning
    medium_lead: float = bounded(0.022, 0)  # the cosine by which "a chart", say, has to beat "a photo"
    medium_lag: float = bounded(0.035, 0)  # and by which it may trail the best name
    # Strangeness is the bank's lead over the names that were learnt, less the probe's three best words.
    taught_from: float = bounded(1.3, 0)  # the sum of those three from which even a chart gets a caption
    lead_weight: float = bounded(15.0, 0)
    strange_from: float = bounded(-0.15, -10)  # from which the caption is a short one around a name
    strange_if_agreed: float = bounded(0.1, -10)  # the same, if the planner has the right kind of thing
    narrowed_from: float = bounded(-0.7, -10)  # from which a sure name replaces a broader word
    unsure_from: float = bounded(-0.52, -10)
    context_from: float = bounded(0.25, 0, 1)  # the probability of a person or a setting in a short caption
    seen_from: float = bounded(0.1, 0, 1)  # and under which a thing is taken to be made up
    # In a photo this strange, an animal is planned only if the planner or the bank is this sure of it.
    animals_checked_from: float = bounded(-1.2, -10)
    animal_by_planner: float = bounded(0.7, 0, 1)
    animal_by_bank: float = bounded(0.002, 0, 1)
    common_from: float = bounded(0.001, 0, 1)  # the share of captions from which a typed word needs no slot


@dataclass(frozen=True)
class WordPlanConfig(BasicConfig):
    heads: int = bounded(8, 1)
    feed_forward: int = bounded(2048, 1, 32768)
    decoder_layers: int = bounded(3, 1, 48)
    plan: Literal["ordered", "unordered", "none"] = "ordered"
    text: bool = True  # whether it learns from the dataset's text, if that has any
    vocabulary: int = bounded(4096, 5, 100_000)  # the commonest words, which the writer knows
    plan_words: int = bounded(2000, 1, 10_000)  # the commonest content words, which the planner scores
    probe_photos: int = bounded(6000, 1, 20_000)  # the most training photos that the probe keeps
    tuning: Tuning = Tuning()
    naming: NamingSettings = NamingSettings()
    locating: LocatingSettings = LocatingSettings()

    def __post_init__(self) -> None:
        if self.width % 2 or (self.heads > 0 and self.width % self.heads):
            raise InputError(
                f"model.width must be even, and model.heads must divide it, but it is {self.width}."
            )

    @property
    def names_things(self) -> bool:
        return self.naming.bank != "none"

    @property
    def layer(self) -> LayerSizes:
        return LayerSizes(self.width, self.heads, self.feed_forward, self.dropout)


@dataclass(frozen=True)
class PickingSettings:
    candidates: int = bounded(32, 1, 2 * MOST_CAPTIONS)  # each plan gives `decoding.beam` of them
    source: Literal["writer", "library"] = "writer"  # of the candidates
    retrieved: int = bounded(200, 1, 1000)  # captions of the library that stand in for references
    min_probability: float = bounded(0.12, 0, 1)  # of a word in a plan
    mutual: float = bounded(0.1, 0)  # the weight of agreeing with the other candidates
    doubt: float = bounded(0.05, 0)  # the weight of the penalty for unlikely words
    fluency: float = bounded(0.0, 0)  # and of the writer's mean log-probability when it is given no plan
    unfound: float = bounded(0.0, 0)  # for a thing that the locator cannot find. Above 0, none is planned
    found_from: float = bounded(0.5, 1e-6, 1)  # the locator's probability
    miscounted: float = bounded(0.0, 0)  # for a plural where it finds one thing, or the reverse
