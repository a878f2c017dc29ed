"""The messages of LibreTranslate's protocol, with our additions."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, field_validator

MOST_BEAM = 16


class Refusal(Exception):
    """A request that gets an HTTP `status` and a message in place of a translation."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Question(BaseModel):
    """A request to translate."""

    q: str | list[str] = Field(description="a text, or a list of texts")
    source: str = Field(
        "auto", description="a code of /languages, or auto if the target settles it"
    )
    target: str | None = Field(None, description="a code of /languages")
    format: Literal["text", "html"] = "text"
    alternatives: Annotated[int, Field(ge=0, lt=MOST_BEAM)] = 0
    api_key: str | None = None
    encoder_depth: Annotated[int, Field(ge=1)] | None = None
    decoder_depth: Annotated[int, Field(ge=1)] | None = None
    beam: Annotated[int, Field(ge=1, le=MOST_BEAM)] | None = None
    decode_thoughts: Annotated[int, Field(ge=0)] | None = None

    @field_validator("format", mode="before")
    @classmethod
    def _format_or_text(cls, value: object) -> object:
        return value or "text"


class Used(BaseModel):
    """The setting that an answer got."""

    encoder_depth: int
    decoder_depth: int
    beam: int
    decode_thoughts: int | None = None


class Detected(BaseModel):
    language: str
    confidence: int = 100


class Answer(BaseModel):
    """Each of its first three fields is a list if `q` was."""

    translated_text: str | list[str] = Field(serialization_alias="translatedText")
    alternatives: list[str] | list[list[str]] | None = None
    detected_language: Detected | list[Detected] | None = Field(
        default=None, serialization_alias="detectedLanguage"
    )
    setting: Used


class Language(BaseModel):
    code: str
    name: str
    targets: list[str]


class Error(BaseModel):
    error: str
