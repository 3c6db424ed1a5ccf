"""Training a decoder on captioned images (Eq. 15)."""
