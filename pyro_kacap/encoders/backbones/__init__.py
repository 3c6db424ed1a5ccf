"""The frozen vision-language models that the ``vlm`` decoder can be put into.

A family of them is a file here with a ``FAMILY``, and a line in ``settings.BACKBONE_FAMILIES``.
"""
