"""Tells the user that a repair or a shortcut could not be used, and what happens instead."""

import logging

_reported: dict[str, str] = {}


def report_fallback(topic: str, message: str) -> None:
    """Log once for each topic. A Python warning would stop a program that runs under `-W error`."""
    if topic not in _reported:
        _reported[topic] = message
        logging.getLogger("mklrnn").warning("mklrnn: %s", message)


def reported_fallbacks() -> list[str]:
    """Those of this process so far, for `explain`."""
    return list(_reported.values())


def first_error(compiler_output: bytes) -> str:
    """The line that best says why a compiler failed."""
    lines = compiler_output.decode(errors="replace").strip().splitlines() or ["no message"]
    return next((line for line in lines if "error" in line), lines[0])
