"""Boost K-SVD (Hsu and Huang) and plain K-SVD, as scikit-learn transformers. Atoms are rows.

Samples are (n, d), atoms are (k, d) and of length 1, and codes are (n, k). `alpha` is the paper's λ.
"""

from pipeline.heads.boost_ksvd.coding import sparse_codes, thresholded_codes
from pipeline.heads.boost_ksvd.discriminative_ratio import log_discriminative_ratio
from pipeline.heads.boost_ksvd.learners import KSVD, BoostKSVD, PaperBoostKSVD
from pipeline.heads.boost_ksvd.seeding import exhaustive_seed, particle_seed

__all__ = [
    "KSVD",
    "BoostKSVD",
    "PaperBoostKSVD",
    "exhaustive_seed",
    "log_discriminative_ratio",
    "particle_seed",
    "sparse_codes",
    "thresholded_codes",
]
