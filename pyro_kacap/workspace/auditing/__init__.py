"""Judging a random sample of the model's captions, to learn how many of the rest are usable."""
