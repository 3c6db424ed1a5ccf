"""Human-in-the-loop image captioning in Pyro. ``__init__.pyi`` lists the public API.

Each name is imported at its first use, so that `kacap --help` does not wait for torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
