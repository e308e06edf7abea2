# SPDX-License-Identifier: MIT
"""The two ways in which objects end: by close(), or by being collected."""

import abc
import weakref
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

_Self = TypeVar("_Self", bound="Closing")


class Closing(abc.ABC):
    @abc.abstractmethod
    def close(self) -> None: ...

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        # A copy would free the same handle again.
        raise TypeError(f"a netpath {type(self).__name__} cannot be copied or pickled")


def when_collected(owner: object, free: Callable[[int], object], handle: int) -> None:
    finalizer: Any = weakref.finalize(owner, free, handle)
    # At exit a context may still be using it.
    finalizer.atexit = False
