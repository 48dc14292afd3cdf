"""C++ symbols to the names that people wrote."""

import sys
from functools import lru_cache

if sys.version_info >= (3, 11):
    from pycxxfilt import demangle as _demangle
else:
    from cpp_demangle import demangle as _demangle

MAX_SYMBOL_LENGTH = 16384  # the demanglers recurse, and a far longer name can overflow their stack


@lru_cache(maxsize=8192)
def demangle(symbol: str) -> str:
    """The symbol itself if it is not a mangled name, is malformed or is too long."""
    # Without the prefix test, a C function called `f` would come back as the type `float`.
    if not symbol.startswith("_Z") or len(symbol) > MAX_SYMBOL_LENGTH:
        return symbol
    try:
        return _demangle(symbol) or symbol
    except ValueError:
        return symbol
