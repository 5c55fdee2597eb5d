"""Measure which model to trust with contract review.

The names of `__init__.pyi` are imported on first use, so that importing this costs almost nothing.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
