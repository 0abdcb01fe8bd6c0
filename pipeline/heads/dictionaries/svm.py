"""Eq. 13 of Boost K-SVD's paper: the RBF SVM that the dictionary heads share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.metrics import accuracy_score, roc_auc_score
from sklearn.metrics.pairwise import euclidean_distances, rbf_kernel
from sklearn.svm import SVC

from pipeline.networks.entry import Arrays

Examples = tuple[np.ndarray, np.ndarray]  # (n, d), and whether each is of one vehicle

GAMMAS = (0.1, 0.3, 1.0, 3.0)  # over the mean squared distance
COSTS = (0.3, 1.0, 3.0, 10.0, 30.0)


@dataclass(frozen=True)
class Trial:
    """A fitted SVM, as the arrays that a model file can hold, and how it did on the validation pairs."""

    arrays: Arrays
    auc: float
    accuracy: float


def decide(svm: Arrays, x: np.ndarray) -> np.ndarray:
    kernel = rbf_kernel(x.astype(float), svm["support"].astype(float), svm["gamma"].item())
    return kernel @ svm["dual"] + svm["intercept"]


def tune(train: Examples, val: Examples, gammas: Sequence[float] = GAMMAS, costs: Sequence[float] = COSTS) -> Trial:
    """The SVM that ranks the validation pairs best."""
    (x, same), (val_x, val_same) = train, val
    distances = euclidean_distances(x.astype(float), squared=True)
    trials = []
    for gamma in np.divide(gammas, distances.mean() or 1):
        kernel = np.exp(-gamma * distances)
        for cost in costs:
            fitted = SVC(C=cost, kernel="precomputed", class_weight="balanced").fit(kernel, same)
            svm = {
                "support": x[fitted.support_],
                "dual": fitted.dual_coef_[0],
                "intercept": fitted.intercept_,
                "gamma": np.array(gamma),
            }
            scores = decide(svm, val_x)
            trials.append(Trial(svm, roc_auc_score(val_same, scores), accuracy_score(val_same, scores > 0)))
    return max(trials, key=lambda trial: trial.auc)
