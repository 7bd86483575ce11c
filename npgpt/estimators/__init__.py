"""Fine-tuning behind scikit-learn's interface. It needs the `sklearn` extra."""

from npgpt.estimators.finetuners import Classifier, Regressor

__all__ = ["Classifier", "Regressor"]
