"""Start-up hook, run by mklrnn.pth: load mklrnn's repairs when Theano or a library over it is first imported.

Every Python process of the environment runs this file, so it imports nothing until then. It loads
`mklrnn.compat` without its parent package, because importing `mklrnn` would also register the rewrite.
"""

import sys

_REPAIRED = ("theano", "lasagne", "keras", "blocks", "fuel", "picklable_itertools")


class _FirstImport:
    """A finder that waits for one of the repaired libraries, and then hands over to `mklrnn.compat`."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name not in _REPAIRED or "mklrnn.compat" in sys.modules:
            return None
        try:
            finder = load_repairs()
        except Exception as error:  # the import may well work without the repairs
            if name == "theano" and sys.stderr:
                print(
                    f"mklrnn: cannot load Theano's repairs ({error!r}). Install mklrnn again.",
                    file=sys.stderr,
                )
            return None
        return finder.find_spec(name, path)  # type: ignore[attr-defined]


def load_repairs() -> object:
    load_alone("stored_names").install()  # type: ignore[attr-defined]
    return load_alone("compat").install()  # type: ignore[attr-defined]


def load_alone(name: str) -> object:
    """The module or package `mklrnn.NAME`, without running `mklrnn` itself."""
    import importlib.machinery
    import importlib.util
    import os

    if (full_name := f"mklrnn.{name}") not in sys.modules:
        folder = os.path.join(os.path.dirname(__file__), "mklrnn")
        spec = importlib.machinery.PathFinder.find_spec(full_name, [folder])
        if spec is None or spec.loader is None:
            raise ModuleNotFoundError(f"No module named {full_name!r} in {folder}")
        module = sys.modules[full_name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[full_name]
            raise
    return sys.modules[full_name]


sys.meta_path.insert(0, _FirstImport())  # type: ignore[arg-type]
