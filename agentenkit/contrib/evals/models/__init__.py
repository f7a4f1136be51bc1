from agentenkit.contrib.evals.models.case import Case
from agentenkit.contrib.evals.models.evaluation import Evaluation, Result

__all__ = ["Case", "Evaluation", "Result"]
