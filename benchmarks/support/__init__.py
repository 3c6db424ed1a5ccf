"""How well support and confidence tell false words and captions from true ones."""
