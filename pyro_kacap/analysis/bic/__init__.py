"""A test of Theorem 1: that maximising the ELBO is choosing a size by a BIC that counts neurons."""

from pyro_kacap.analysis.bic.study import BicStudy, study_bic

__all__ = ["BicStudy", "study_bic"]
