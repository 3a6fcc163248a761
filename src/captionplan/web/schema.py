"""What the JSON API takes and gives. The descriptions go into /openapi.json."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

MOST_CAPTIONS, MOST_ITEMS, MOST_LETTERS = 10, 100, 1000

Text = Annotated[str, Field(max_length=200)]
Fraction = Annotated[float, Field(ge=0, le=1)]


class _Asked(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Refusal(BaseModel):
    detail: str = Field(description="What is wrong, and what to do.")


class ModelInfo(BaseModel):
    name: str
    takes_plan: bool
    takes_phrases: bool


class Models(BaseModel):
    models: list[ModelInfo] = Field(description="The first is the default.")
    named: int = Field(description="How many of them were named on the command line.")
    finetune: str = Field(
        default="",
        description="The shell command that learns from corrections.csv, in the server's working folder.",
    )


class PhotoInfo(BaseModel):
    id: str
    name: str
    correction: str = Field(description="The caption that a person gave it, or empty.")


class Correction(_Asked):
    caption: str = Field(max_length=MOST_LETTERS, description="An empty one removes the correction.")


class Change(Correction):
    replaces: list[str] | None = Field(
        None,
        max_length=MOST_ITEMS,
        description="If given, it is refused with 409 unless the stored caption, or empty, is among these.",
    )


class Clash(Refusal):
    stored: str = Field(description="The caption that the photo has.")


class Step(BaseModel):
    label: Text
    region: int | None = Field(None, ge=0, le=100_000, description="Its number in the photo, for this model.")
    box: list[float] | None = Field(
        None, description="Left, top, right and bottom, as fractions. Never read."
    )
    confidence: float | None = Field(None, description="That a caption would name it. Never read.")


class About(_Asked):
    photo: Text = Field(description="Its id.")
    model: str | None = Field(None, description="By default the first.")


class Steering(About):
    plan: list[Text | Step] = Field([], max_length=MOST_ITEMS, description="If empty, the model plans.")
    ban: list[Text] = Field([], max_length=MOST_ITEMS, description="Words or phrases to leave out.")
    phrases: list[Text] = Field([], max_length=MOST_ITEMS, description="For a model that joins phrases.")
    count: int = Field(1, ge=1, le=MOST_CAPTIONS, description="The most captions to give.")


class Place(About):
    x: Fraction = Field(description="From the left edge.")
    y: Fraction = Field(description="From the top edge.")


class Phrase(BaseModel):
    text: str
    probability: float | None = Field(description="None for one that was typed.")
    used: bool


class Piece(BaseModel):
    text: str
    step: int | None = Field(description="The place in the plan of the step that these words name.")


class Written(BaseModel):
    caption: str
    cased: str = Field(description="The caption with its capitals and full stop.")
    pieces: list[Piece]
    plan: list[Step]
    phrases: list[Phrase]
    tree: dict[str, Any] | None


class Captions(BaseModel):
    captions: list[Written] = Field(description="Best first.")
    notices: list[str] = Field(description="Such as that the photo does not seem to show a typed word.")
