"""How a model looks at an image in prediction."""

from typing import Annotated, Literal, Self

from pydantic import Field, ValidationError, model_validator

from gigaseg.core.errors import GigasegError, describe_invalid
from gigaseg.core.settings import Settings

Mode = Literal["blocks", "whole", "sliding"]
Side = Annotated[int, Field(ge=32, le=4096)]
Factor = Annotated[float, Field(ge=0.25, le=4)]


class Testing(Settings):
    """docs/prediction.md explains each setting."""

    mode: Mode = "blocks"
    scales: tuple[Factor, ...] = Field((1.0,), min_length=1, max_length=16)
    flip: bool = False
    window: tuple[Side, Side] = (512, 512)
    """Height and width of a sliding window, in the network's pixels."""
    overlap: float = Field(1 / 3, ge=0, le=0.9)
    blend: Literal["mean", "gaussian"] = "mean"
    threshold: float | None = Field(None, gt=0, lt=1)
    """Of two classes, the probability from which the one that is not background wins."""

    @model_validator(mode="after")
    def _scales_differ(self) -> Self:
        if len(set(self.scales)) < len(self.scales):
            raise ValueError("scales must differ")
        return self

    def changed(self, **changes: object) -> Self:
        """Return a copy with those of `changes` that are not None."""
        given = {key: value for key, value in changes.items() if value is not None}
        try:
            return self.model_validate(dict(self) | given)
        except ValidationError as error:
            raise GigasegError(
                f"The test options are not valid: {describe_invalid(error)}."
            ) from error
