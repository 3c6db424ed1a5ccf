"""How the models that ship with kacap are made. Run each from the repository's root, as ``python -m recipes.NAME``."""
