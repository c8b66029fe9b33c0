"""The classes of the standard library that behaved otherwise."""

import configparser
import subprocess
from typing import Any

from .files import File


class _Pipe(File):
    """What is written is sent at once."""

    def write(self, data: Any) -> int:
        count = super().write(data)
        self.buffer.flush()
        return count

    def writelines(self, lines: Any) -> None:
        super().writelines(lines)
        self.buffer.flush()


class Popen(subprocess.Popen[Any]):
    def __init__(self, args: Any, bufsize: int = 0, *arguments: Any, **options: Any) -> None:
        super().__init__(args, -1, *arguments, **options)
        for name in ("stdin", "stdout", "stderr"):
            stream = getattr(self, name)
            if hasattr(stream, "reconfigure"):
                stream.reconfigure(encoding="ascii", errors="surrogateescape", line_buffering=True)
            elif stream is not None:
                setattr(self, name, _Pipe(stream))


class _WhereNamed(configparser.BasicInterpolation):
    """A percent sign was only special in a value that refers to another."""

    def before_get(self, parser: Any, section: str, option: str, value: str, defaults: Any) -> str:
        is_plain = not isinstance(value, str) or "%(" not in value
        return value if is_plain else super().before_get(parser, section, option, value, defaults)

    def before_set(self, parser: Any, section: str, option: str, value: str) -> str:
        return value


class RawConfigParser(configparser.RawConfigParser):
    """A semicolon began a comment, a name could come twice, and `""` was the empty value."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        usual: dict[str, Any] = {"inline_comment_prefixes": ";", "strict": False}
        super().__init__(*arguments, **usual | options)

    readfp = configparser.RawConfigParser.read_file  # type: ignore[assignment]

    def read(self, filenames: Any, encoding: str | None = "utf-8-sig") -> Any:
        return super().read(filenames, encoding)

    def get(self, section: str, option: str, raw: bool = False, vars: Any = None, **options: Any) -> Any:  # type: ignore[override]
        value = super().get(section, option, raw=raw, vars=vars, **options)
        return "" if value == '""' else value


class ConfigParser(RawConfigParser):
    _DEFAULT_INTERPOLATION = _WhereNamed()


class SafeConfigParser(RawConfigParser):
    _DEFAULT_INTERPOLATION = configparser.BasicInterpolation()
