from agentenkit.contrib.evals.models.case import Case
from agentenkit.contrib.evals.models.evaluation import Evaluation, Result
from agentenkit.contrib.evals.models.version import Release, Version

__all__ = ["Case", "Evaluation", "Release", "Result", "Version"]
