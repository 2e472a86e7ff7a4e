"""Python that the interpreter inlines where CPython has C: a statement's protocol, or a builtin that calls back.

Code in this folder is *hidden*. It is absent from tracebacks, and what it reads from its globals is not guarded, so
those must never change. It must behave exactly as the C that it stands for, error messages included. A handler here
must not call the user's code, which would find the handled exception as its `__context__`.
"""

import builtins
from typing import Any

BUILTINS: Any = dict(vars(builtins))
"""Each module's `__builtins__`: a program that patches a builtin must not change what a statement does."""
