"""The settings of a published model that runs as transformers' own module."""

import json
from typing import Any

from engine.config.model import ModelSettings

PUBLISHED = "transformers"  # its model.type


class PublishedSettings(ModelSettings):
    name = "A published model"
    about = "set by a published base that is no GPT-1, GPT-2 or plain Llama"
    unused = frozenset({"embedding_dim", "hidden_size"})

    # The text of its config.json. It goes wherever the settings do, so building the model needs no hub.
    transformers_config: str

    @property
    def their_values(self) -> dict[str, Any]:
        return dict(json.loads(self.transformers_config))

    @property
    def title(self) -> str:
        return f"{self.name} ({self.their_values['model_type']})"

    @property
    def is_random(self) -> bool:
        return True  # some draw random numbers for more than dropout, such as a router's noise
