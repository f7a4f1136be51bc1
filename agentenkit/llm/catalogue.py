from agentenkit.conf import ModelConfig


def problem_with(model: ModelConfig) -> tuple[str, str] | None:
    return None
