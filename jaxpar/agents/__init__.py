"""The agents that ship with jaxpar, and the parts to build others from.

Names load on first use, so that the agents can be listed without JAX. `__init__.pyi` lists them.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
