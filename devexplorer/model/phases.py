"""The phases of a training or inference program."""

from typing import Literal

Phase = Literal["loading", "forward", "backward", "optimizer", "generation"]
