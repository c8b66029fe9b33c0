"""The names that Python, NumPy, SciPy and scikit-learn have dropped or moved since Theano's last release.

Only an old program gets these, under `run` or by `mklrnn.python2`. What was deleted is not written again: it
can be imported, and its first use says what replaces it.
"""

import builtins
import collections.abc
import errno
import functools
import importlib
import inspect
import os
import pkgutil
import sys
import time
import warnings
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

from ..importer import Repair
from .removed import getargspec


def _restore_in_numpy(np: ModuleType) -> None:
    names = {name: getattr(builtins, name) for name in ("bool", "complex", "float", "int", "object", "str")}
    names.update(long=int, unicode=str, typeDict=np.sctypeDict, rank=np.ndim)
    names.update(alen=lambda array: len(np.atleast_1d(array)), asscalar=lambda array: array.item())
    for name, value in names.items():
        vars(np).setdefault(name, value)
    for name in ["Bool", *(f"{kind}{bits}" for kind in ("Float", "Int", "UInt") for bits in (8, 16, 32, 64))]:
        if name.lower() in np.sctypeDict:
            np.sctypeDict.setdefault(name, np.sctypeDict[name.lower()])


def _restore_tester(testing: ModuleType) -> None:
    """A package made its `test` of this as it was imported."""
    refuse = functools.partial(_refuse, "numpy.testing.Tester", "pytest")
    vars(testing)["Tester"] = lambda *arguments, **options: SimpleNamespace(test=refuse, bench=refuse)


def _each(names: str, module: str) -> dict[str, str]:
    return {name: f"{module}:{name}" for name in names.split()}


_SELECTION = "sklearn.model_selection"
_WINDOWS = """barthann bartlett blackman blackmanharris bohman boxcar chebwin cosine exponential flattop
gaussian general_gaussian hamming hann kaiser nuttall parzen triang tukey"""

# For each module, the names that it has lost, and where they are now. All of NumPy's were in `scipy` too.
_MOVED = {
    "scipy": _each("rand randn", "numpy.random") | _each("ifft", "numpy.fft") | {"random": "numpy.random:"},
    "scipy.integrate": {
        "cumtrapz": "scipy.integrate:cumulative_trapezoid",
        "simps": "scipy.integrate:simpson",
        "trapz": "scipy.integrate:trapezoid",
    },
    "scipy.linalg": _each("kron tri tril triu", "numpy") | {"pinv2": "scipy.linalg:pinv"},
    "scipy.misc": _each("comb factorial factorial2 factorialk logsumexp", "scipy.special"),
    "scipy.signal": _each(_WINDOWS, "scipy.signal.windows") | {"hanning": "scipy.signal.windows:hann"},
    "sklearn.cross_validation": _each("cross_val_predict cross_val_score train_test_split", _SELECTION),
    "sklearn.grid_search": _each(
        "GridSearchCV ParameterGrid ParameterSampler RandomizedSearchCV", _SELECTION
    ),
    "sklearn.lda": {"LDA": "sklearn.discriminant_analysis:LinearDiscriminantAnalysis"},
    "sklearn.learning_curve": _each("learning_curve validation_curve", _SELECTION),
    "sklearn.utils.extmath": _each("logsumexp", "scipy.special"),
    "sklearn.externals": {"joblib": "joblib:", "six": "six:"},
}
_MOVED_MODULES = {"sklearn.externals.joblib": "joblib", "sklearn.externals.six": "six"}

# For each module, the names that are gone, and what replaces them.
_SPLITTERS = "KFold LeaveOneOut ShuffleSplit StratifiedKFold StratifiedShuffleSplit".split()
_DELETED = {
    "scipy.misc": {
        "imread": "imageio.imread",
        "imresize": "PIL.Image.Image.resize",
        "imrotate": "PIL.Image.Image.rotate",
        "imsave": "imageio.imwrite",
        "imshow": "matplotlib.pyplot.imshow",
        "toimage": "PIL.Image.fromarray",
    },
    "scipy.stats": {"itemfreq": "numpy.unique with return_counts=True"},
    "sklearn.cross_validation": {name: f"the method split of {_SELECTION}.{name}" for name in _SPLITTERS},
    "sklearn.mixture": {"GMM": "sklearn.mixture.GaussianMixture"},
    "sklearn.preprocessing": {"Imputer": "sklearn.impute.SimpleImputer"},
}
_DELETED_MODULES = {
    "scipy.weave": "Cython or Numba",
    "sklearn.hmm": "hmmlearn",
    "sklearn.utils.linear_assignment_": "scipy.optimize.linear_sum_assignment",
}


def _refuse(name: str, successor: str, *arguments: Any, **options: Any) -> NoReturn:
    raise ImportError(f"{name} was deleted from its library; {successor} replaces it")


def _find(module: str, own_search: Any, name: str) -> Any:
    if name in _MOVED.get(module, ()):
        return pkgutil.resolve_name(_MOVED[module][name])
    if name in _DELETED.get(module, ()):
        return functools.partial(_refuse, f"{module}.{name}", _DELETED[module][name])
    try:
        if own_search:
            return own_search(name)
    except AttributeError:
        if module != "scipy" or name.startswith("_"):
            raise
    if module == "scipy" and name in vars(sys.modules["numpy"]):
        return getattr(sys.modules["numpy"], name)
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def _forward_names(module: ModuleType) -> None:
    vars(module)["__getattr__"] = functools.partial(_find, module.__name__, vars(module).get("__getattr__"))


class _Finder:
    """The last on `sys.meta_path`, for the modules that are gone."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name in _DELETED_MODULES:
            _refuse(name, _DELETED_MODULES[name])
        is_known = name in _MOVED_MODULES or ("." in name and name in _MOVED)
        return ModuleSpec(name, self) if is_known else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Python's default serves."""

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in _MOVED_MODULES:
            sys.modules[module.__name__] = importlib.import_module(_MOVED_MODULES[module.__name__])
        else:
            _forward_names(module)


@functools.cache
def restore_in_python() -> None:
    vars(inspect).setdefault("getargspec", getargspec)
    vars(time).setdefault("clock", time.process_time)
    vars(os).setdefault("errno", errno)
    for name, value in vars(collections.abc).items():
        if name[0].isupper():
            vars(collections).setdefault(name, value)
    warnings.filterwarnings("ignore", "scipy.misc is deprecated")
    sys.meta_path.append(_Finder())


_IN_NUMPY = {"numpy": _restore_in_numpy, "numpy.testing": _restore_tester}
OLD_NAMES = Repair("old-names", after=_IN_NUMPY | dict.fromkeys(_MOVED | _DELETED, _forward_names))
