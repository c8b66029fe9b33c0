"""The repair of Theano's compile lock, a folder that outlives a killed owner and is polled every 5 to 10 s.

A lock of the operating system's goes around it. That one ends with its process, so the next owner knows at
once that a folder left behind is stale. Where the file system has no such locks, Theano's works alone.
"""

import contextlib
import errno
import fcntl
import logging
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from ..fallbacks import report_fallback
from ..importer import after, around

_POLL_SECONDS = 0.01
_QUIET_SECONDS = 120

_held: dict[str, int] = {}  # lock folder -> descriptor of its locked file
_owned: set[str] = set()  # the lock folders that this process has made


def _wait_for(descriptor: int, folder: str) -> None:
    """Lock an open file. An OSError means that its file system cannot."""
    report_at = time.monotonic() + _QUIET_SECONDS
    while True:
        try:
            # Unlike flock, lockf is not inherited by a forked child.
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EAGAIN):
                raise
        if time.monotonic() > report_at:
            report_at = float("inf")
            logging.getLogger("theano.gof.compilelock").warning(
                "Waiting for another process that is compiling in %s. If it is suspended, resume or end it.",
                os.path.dirname(folder),
            )
        time.sleep(_POLL_SECONDS)


def _acquire(folder: str) -> None:
    try:
        descriptor = _held[folder] = os.open(f"{folder}.owner", os.O_RDWR | os.O_CREAT, 0o666)
        _wait_for(descriptor, folder)
    except OSError as error:
        if folder in _held:
            os.close(_held.pop(folder))
        report_fallback(
            "compile-lock",
            f"cannot lock {folder}.owner ({error.strerror}). Theano's own lock is used alone, so a process"
            " that is killed while it compiles can hold up others for two minutes.",
        )
        return
    # An owner empties the file as it leaves, so one that did not was killed.
    if os.fstat(descriptor).st_size:
        shutil.rmtree(folder, ignore_errors=True)
    os.ftruncate(descriptor, 1)


def _require_room(cache: str) -> None:
    """Where Theano cannot write its lock, it tries again for twenty minutes."""
    try:
        os.makedirs(cache, exist_ok=True)
        with tempfile.TemporaryFile(dir=cache, buffering=0) as file:
            file.write(b"\0")
    except OSError as error:
        raise OSError(
            error.errno,
            f"Theano cannot write to its compile cache, {cache} ({error.strerror}). Make it writable, free"
            " some space, or choose another with THEANO_FLAGS=base_compiledir=FOLDER",
        ) from None


def _release(folder: str) -> None:
    if (descriptor := _held.pop(folder, None)) is not None:
        if not os.path.exists(folder):
            os.ftruncate(descriptor, 0)
        os.close(descriptor)


@around("theano.gof.compilelock", "lock")
def _lock(stock: Callable[..., None], tmp_dir: str, **options: Any) -> None:
    _require_room(os.path.dirname(tmp_dir))
    try:
        if options.get("timeout") != 0:  # `theano-cache unlock` takes the lock by force
            _acquire(tmp_dir)
        stock(tmp_dir, **options)
    except BaseException:
        _release(tmp_dir)
        raise
    _owned.add(tmp_dir)


@around("theano.gof.compilelock", "Unlocker.unlock")
def _unlock(stock: Callable[..., None], self: Any, force: bool = False) -> None:
    if force:  # another owner's folder goes
        stock(self, force)
    elif self.tmp_dir in _owned:  # at exit Theano unlocks regardless, even a lock that another is taking
        _owned.remove(self.tmp_dir)
        stock(self)
        _release(self.tmp_dir)


@after("theano.gof.compilelock")
def _unlock_after_errors(compilelock: ModuleType) -> None:
    # Theano's own keeps the lock after an error or Ctrl-C, for as long as the process lives.
    @contextlib.contextmanager
    def lock_ctx(lock_dir: str | None = None, keep_lock: bool = False, **options: Any) -> Iterator[None]:
        compilelock.get_lock(lock_dir=lock_dir, **options)
        try:
            yield
        except BaseException:
            keep_lock = False
            raise
        finally:
            if not keep_lock:
                compilelock.release_lock()

    vars(compilelock)["lock_ctx"] = lock_ctx
