"""What we rely on in pydantic_ai beyond its documentation."""

from typing import Literal

# pydantic_ai removes these from what looks like a model's special token.
INVISIBLE_CHARACTERS = "\u200b\u200c\u200d\u2060\ufeff"

ModelClass = Literal["OpenAIChatModel", "OpenAIResponsesModel", "AnthropicModel", "GroqModel"]


def is_a(model: object, class_name: ModelClass) -> bool:
    """`isinstance` by name, since importing the class would load its provider's SDK."""
    return class_name in [base.__name__ for base in type(model).__mro__]
