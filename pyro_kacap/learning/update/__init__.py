"""Offline knowledge acquisition (Eq. 20): learning from feedback with the learned guide as the prior."""
