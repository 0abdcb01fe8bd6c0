"""The RBF SVM (eq. 13 of Boost K-SVD's paper) that the dictionary heads share."""

from collections.abc import Sequence

import numpy as np

from pipeline.heads.vectors import squared_distances
from pipeline.networks.features import Arrays

Examples = tuple[np.ndarray, np.ndarray]  # (n, d), and whether each is of one vehicle

GAMMAS = (0.1, 0.3, 1.0, 3.0)  # over the mean squared distance
COSTS = (0.3, 1.0, 3.0, 10.0, 30.0)


def decide(svm: Arrays, x: np.ndarray) -> np.ndarray:
    return (
        np.exp(-svm["gamma"] * squared_distances(x.astype(float), svm["support"].astype(float))) @ svm["dual"]
        + svm["intercept"]
    )


def tune(
    train: Examples,
    val: Examples,
    gammas: Sequence[float] = GAMMAS,
    costs: Sequence[float] = COSTS,
) -> tuple[Arrays, float, float]:
    """The SVM that ranks the validation pairs best, its AUC there, and its accuracy there."""
    from sklearn.metrics import roc_auc_score
    from sklearn.svm import SVC

    distances = squared_distances(*[train[0].astype(float)] * 2)
    tried = []
    for gamma in np.divide(gammas, distances.mean() or 1):
        kernel = np.exp(-gamma * distances)
        for cost in costs:
            fitted = SVC(C=cost, kernel="precomputed", class_weight="balanced").fit(kernel, train[1])
            svm = {
                "support": train[0][fitted.support_],
                "dual": fitted.dual_coef_[0],
                "intercept": fitted.intercept_,
                "gamma": np.array(gamma),
            }
            scores = decide(svm, val[0])
            tried.append((svm, roc_auc_score(val[1], scores), float(((scores > 0) == val[1]).mean())))
    return max(tried, key=lambda result: result[1])
