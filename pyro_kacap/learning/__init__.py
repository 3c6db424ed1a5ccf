"""Stochastic variational inference: the fit (Eq. 15) and the update (Eq. 20)."""
