"""What a person, an operator or the host's code may do. Each action either completes or raises `Refused`.

`__init__.pyi` lists the actions. Each is imported on first use, since `django.setup()` needs only a few.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
