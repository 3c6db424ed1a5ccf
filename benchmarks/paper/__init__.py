"""The experiments of the two papers, on the small decoders."""
