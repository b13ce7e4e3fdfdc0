"""Reinforcement learning as one compiled program.

Names load on first use, so importing jaxpar is quick and leaves JAX's devices unchosen.
`__init__.pyi` lists them.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
