"""symheap for PyTorch. Importing this registers its back ends, as the wheel's entry point does.

The manual is pytorch.md, in `symheap.prefix() / "share/doc/symheap/docs"`.
"""

import _symheap_torch

_symheap_torch.register()
