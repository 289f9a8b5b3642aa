"""Changes to other packages that can be taken back."""

from contextlib import ExitStack
from typing import Any


class Patches(ExitStack):
    def replace(self, owner: Any, **attributes: Any) -> None:
        for name, value in attributes.items():
            if name in vars(owner):
                self.callback(setattr, owner, name, vars(owner)[name])
            else:
                self.callback(delattr, owner, name)
            setattr(owner, name, value)
