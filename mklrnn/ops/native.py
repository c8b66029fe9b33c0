from typing import Any


class NativeCall:
    def __init__(self, layout: Any, dtype: str) -> None:
        pass

    def thunk(self, *args: Any) -> Any:
        raise NotImplementedError


def c_code(*args: Any) -> str:
    raise NotImplementedError
