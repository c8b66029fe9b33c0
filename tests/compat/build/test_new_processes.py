"""What a new process meets: the start-up hook, faults of the set-up, and a compile cache that others use."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]

# Builds Alloc, which has no props, DimShuffle, which is a COp, and a module with Theano's plain defaults.
HOOK_ONLY = """
import theano, theano.tensor as T
x, mode = T.dvector(), theano.compile.get_default_mode().excluding("mklrnn")
print(theano.function([x], T.alloc(T.tanh(x), 2, 1).T, mode)([0.5]).sum().round(6))
"""
PROGRAM = "import mklrnn" + HOOK_ONLY
ANSWER = "0.924234\n"

# Logs each command. If one contains $KILL_AT, it leaves half a file and kills the Python that called it.
COMPILER = """#!/bin/sh
echo "$*" >> "$COMPILER_LOG"
case "$*" in *"${KILL_AT:-no such text}"*)
    while [ "$1" != -o ]; do shift; done
    printf '\\177ELF' > "$2"
    kill -9 $PPID
    exit 1
esac
exec g++ "$@"
"""


def start(code, *options, flags="", **variables):
    environment = {**os.environ, "THEANO_FLAGS": f"{os.environ['THEANO_FLAGS']},{flags}", **variables}
    return subprocess.Popen(
        [sys.executable, *options, "-c", code],
        env={name: str(value) for name, value in environment.items() if value is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    try:
        return (*process.communicate(timeout=300), process.returncode)
    finally:
        process.kill()


def run(code, *options, **settings):
    return finish(start(code, *options, **settings))


def only_error(result):
    _, errors, status = result
    assert status == 1
    assert errors.count("Traceback") == 1
    return errors.splitlines()[-1]


class Cache:
    """An empty compile cache whose path has spaces, and a compiler that logs its commands."""

    def __init__(self, folder):
        self.folder, self.log, compiler = folder / "a compile cache", folder / "log", folder / "logged-g++"
        compiler.write_text(COMPILER)
        compiler.chmod(0o755)
        self.settings = {"flags": f"compiledir={self.folder},cxx={compiler}", "COMPILER_LOG": self.log}

    def run(self, code=PROGRAM, **variables):
        self.log.write_text("")
        return run(code, **self.settings, **variables)

    def modules_built(self):
        return [line for line in self.log.read_text().splitlines() if f"-o {self.folder}/tmp" in line]


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """A cache that two processes filled at once, what they printed, and their commands."""
    cache = Cache(tmp_path_factory.mktemp("filled"))
    processes = [start(PROGRAM, "-W", "error", **cache.settings) for _ in range(2)]
    return cache, [finish(process) for process in processes], cache.modules_built()


@pytest.mark.slow
def test_two_processes_fill_one_cache_silently_and_build_each_module_once(filled):
    cache, results, commands = filled
    assert results == [(ANSWER, "", 0)] * 2
    modules = list(cache.folder.glob("tmp*/*.so"))
    assert len(commands) == len({module.stat().st_ino for module in modules})
    assert len(modules) == len({module.name for module in modules}) >= 3


def test_modules_use_the_precompiled_header_and_no_libpython(filled):
    cache, _, commands = filled
    (header,) = cache.folder.glob("precompiled_headers/*.h.gch")
    for command in commands:
        assert f"-include {header.with_suffix('')}" in command
        assert " -g " not in command
        assert "-lpython" not in command


def test_a_warm_cache_compiles_nothing(filled):
    cache = filled[0]
    assert cache.run(PYTHONHASHSEED=1) == (ANSWER, "", 0)
    assert cache.modules_built() == []


def test_modules_with_fixed_names_are_built_for_any_processor_and_replace_those_that_were_not(filled):
    cache = filled[0]
    (cache.folder / "lazylinker_ext" / "__init__.py").write_text("_version = 0.211\n")  # as Theano writes it
    for expected in (1, 0):
        assert cache.run() == (ANSWER, "", 0)
        commands = [line for line in cache.log.read_text().splitlines() if "lazylinker_ext.so" in line]
        assert len(commands) == expected
        assert all(set(re.findall(r" -m\S+", command)) <= {" -m64"} for command in commands)


def test_the_precompiled_header_can_be_turned_off(filled):
    cache = filled[0]
    program = PROGRAM.replace("tanh", "sin")
    assert cache.run(program, MKLRNN_PRECOMPILED_HEADER=0) == ("0.958851\n", "", 0)
    (command,) = cache.modules_built()
    assert command.startswith("-shared -g ")
    assert "-include" not in command


@pytest.mark.parametrize(
    ("imports", "function", "is_quick"), [("theano", "sinh", False), ("theano, mklrnn", "cosh", True)]
)
def test_importing_mklrnn_speeds_up_compiling_and_the_hook_does_not(filled, imports, function, is_quick):
    cache = filled[0]
    assert cache.run(f"import {imports}" + HOOK_ONLY.replace("tanh", function))[1:] == ("", 0)
    (command,) = cache.modules_built()
    assert ("-include" in command) == (not command.startswith("-shared -g ")) == is_quick


def test_a_damaged_precompiled_header_is_passed_over_with_a_warning(filled):
    cache = filled[0]
    (header,) = cache.folder.glob("precompiled_headers/*.h.gch")
    intact = shutil.copy(header, cache.log.with_name("intact"))
    os.truncate(header, header.stat().st_size // 2)
    output, errors, status = cache.run(PROGRAM.replace("tanh", "cos"))
    shutil.move(intact, header)
    assert (output, status) == ("1.755165\n", 0)
    (warning,) = errors.splitlines()
    assert f"Delete {header.parent}" in warning


def test_a_header_that_cannot_be_precompiled_gives_a_warning(filled):
    cache = filled[0]
    headers = cache.folder / "precompiled_headers"
    intact = headers.rename(cache.log.with_name("headers"))
    headers.touch()
    output, errors, status = cache.run(PROGRAM.replace("tanh", "exp"))
    headers.unlink()
    intact.rename(headers)
    assert (output, status) == ("3.297443\n", 0)
    (warning,) = errors.splitlines()
    assert "cannot precompile Theano's headers" in warning


def test_a_file_system_without_locks_gives_one_warning(filled):
    code = """
import errno, fcntl
def refuse(*arguments):
    raise OSError(errno.ENOLCK, "No locks available")
fcntl.lockf = refuse
import theano
for _ in range(2):
    with theano.gof.compilelock.lock_ctx():
        print("locked")
"""
    output, errors, status = filled[0].run(code)
    assert (output, status) == ("locked\nlocked\n", 0)
    (warning,) = errors.splitlines()
    assert "lock_dir.owner (No locks available)" in warning


def test_a_failed_compilation_reports_its_error_and_frees_the_lock(filled):
    code = """
import theano, theano.tensor as T
class Broken(T.opt.Assert):
    def c_code(self, *args):
        return "no_such_function();"
x = T.dscalar()
try:
    theano.function([x], Broken()(x, x))
except Exception as error:
    print("no_such_function" in str(error), theano.gof.compilelock.get_lock.n_lock)
"""
    cache = filled[0]
    assert cache.run(code, TMPDIR=cache.log.parent)[0].endswith("True 0\n")


def test_a_process_that_exits_leaves_the_lock_of_another_alone(filled):
    cache = filled[0]
    code = """
import os, theano
with theano.gof.compilelock.lock_ctx():
    pass
os.mkdir(theano.gof.compilelock.get_lock.lock_dir)  # as another process does, before it signs the lock
"""
    assert cache.run(code) == ("", "", 0)
    assert (cache.folder / "lock_dir").is_dir()
    (cache.folder / "lock_dir").rmdir()


def test_a_key_of_ours_in_the_cache_does_not_import_mklrnn(filled):
    cache = filled[0]
    entry = cache.folder / "tmpforeign"
    entry.mkdir()
    (entry / "module.so").touch()
    (entry / "key.pkl").write_bytes(b"cmklrnn\n__version__\n.")
    result = cache.run(HOOK_ONLY + "import sys; print('mklrnn' in sys.modules)")
    shutil.rmtree(entry)
    assert result == (ANSWER + "False\n", "", 0)


@pytest.mark.slow
def test_a_process_killed_at_any_stage_leaves_a_usable_cache(tmp_path):
    cache = Cache(tmp_path)
    program = PROGRAM + "import theano.gof.cutils"
    for stage in ("lazylinker_ext.so", "c++-header", f"-o {cache.folder}/tmp", "cutils_ext.so"):
        assert cache.run(program, KILL_AT=stage)[2] == -signal.SIGKILL
        # As if it had died before it signed the lock: Theano alone would wait two minutes, and then warn.
        (cache.folder / "lock_dir" / "lock").unlink()
    assert cache.run(program) == (ANSWER, "", 0)


@pytest.mark.slow
def test_a_process_killed_while_it_builds_the_scan_loop_leaves_a_usable_cache(tmp_path):
    cache = Cache(tmp_path)
    code = "from theano.scan_module import scan_perform_ext as loop; print(loop.get_version())"
    assert cache.run(code, KILL_AT="scan_perform.so")[2] == -signal.SIGKILL
    assert cache.run(code) == ("0.296\n", "", 0)
    (command,) = [line for line in cache.log.read_text().splitlines() if "scan_perform.so" in line]
    assert set(re.findall(r" -m\S+", command)) <= {" -m64"}


def test_the_hook_imports_nothing_at_start_up_and_never_the_rewrite():
    code = """
import sys
def loaded():
    names = "mklrnn mklrnn.compat numpy numpy.distutils scipy.stats mpi4py.MPI pkg_resources imp".split()
    print(*(name for name in names if name in sys.modules))
loaded()
import theano
loaded()
import mklrnn
print(sum(type(finder).__name__ == "RepairFinder" for finder in sys.meta_path), mklrnn.compat.__name__)
"""
    assert run(code, "-W", "error") == ("\nmklrnn.compat numpy\n1 mklrnn.compat\n", "", 0)


def test_importing_mklrnn_repairs_theano_where_the_hook_did_not_run():
    code = "import sys, mklrnn, theano; print('_mklrnn_hook' in sys.modules, theano.tensor.eq(1, 1).dtype)"
    assert run(code, "-S", PYTHONPATH=os.pathsep.join([str(ROOT), *sys.path])) == ("False bool\n", "", 0)


def test_a_theano_that_was_imported_without_the_repairs_is_refused():
    code = "import sys; sys.modules['theano'] = type(sys)('theano'); import mklrnn"
    result = run(code, "-S", PYTHONPATH=os.pathsep.join([str(ROOT), *sys.path]))
    assert "Import mklrnn before theano" in only_error(result)


def test_a_repair_that_does_not_fit_an_edited_theano_is_named():
    code = """
from importlib.machinery import SourceFileLoader
read = SourceFileLoader.get_source
SourceFileLoader.get_source = lambda *arguments: read(*arguments).replace("n_steps = outs", "n_steps =  outs")
import theano
"""
    _, errors, status = run(code)
    (warning,) = errors.splitlines()
    assert status == 0 and "the repair 'until-gradient' does not fit" in warning


def test_a_numpy_without_openblas_gives_theanos_warning():
    code = "import numpy, ctypes; ctypes.CDLL.sgemm_64_ = property(); import theano"
    (warning,) = run(code)[1].splitlines()
    assert "Using NumPy C-API based implementation for BLAS" in warning


def test_the_users_blas_flags_win():
    code = "from theano.tensor.blas import *; print(config.blas.ldflags, 'numpy_blas' in blas_header_text())"
    assert run(code, flags="blas.ldflags=-lmine") == ("-lmine False\n", "", 0)


PRODUCT = """
import numpy as np, theano, theano.tensor as T
x = T.dmatrix()
theano.function([x], x.dot(x))
"""


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["-lgone", "-L/no/such/folder -lgone"])
def test_a_blas_that_is_gone_is_named_in_place_of_the_linkers_output(flags):
    result = run(PRODUCT, flags=f"blas.ldflags={flags}")
    assert result[0] == "" and result[1].startswith("Traceback") and result[1].count("\n") < 20
    assert f"blas.ldflags is '{flags}', which gives no BLAS" in only_error(result)


@pytest.mark.slow
def test_a_blas_that_went_after_its_modules_were_built_is_named(tmp_path):
    source = " ".join(f"void {kind}gemm_() {{}}" for kind in "sd")
    build = ["g++", "-shared", "-fPIC", "-o", tmp_path / "libmine.so", "-x", "c", "-"]
    subprocess.run(build, input=source, text=True, check=True)
    flags = f"compiledir={tmp_path}/cache,blas.ldflags=-L{tmp_path} -lmine"
    assert run(PRODUCT, flags=flags, LD_LIBRARY_PATH=tmp_path) == ("", "", 0)
    (tmp_path / "libmine.so").unlink()
    assert "-lmine', which gives no BLAS" in only_error(run(PRODUCT, flags=flags))


@pytest.mark.slow
def test_a_compiler_that_refuses_narrowing_as_clang_does_builds_elemwise():
    code = "import theano, theano.tensor as T; x, y = T.dmatrices(2); theano.function([x, y], x * y)"
    assert run(code, flags="gcc.cxxflags=-Werror=narrowing") == ("", "", 0)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("clang++"), reason="needs clang++")
def test_clang_passes_the_self_test(tmp_path):
    code = "from mklrnn.cli import doctor; doctor.examine()"
    output, _, _ = run(code, flags=f"compiledir={tmp_path},cxx=clang++", MKLRNN_ENGINE="simd")
    assert "clang version" in output and output.endswith("All is well.\n")


@pytest.mark.slow
def test_keras_uses_theano_without_tensorflow_and_does_not_impose_that_on_other_environments(tmp_path):
    code = "import keras; print(keras.backend.backend())"
    assert run(code, KERAS_HOME=tmp_path, KERAS_BACKEND=None)[0] == "theano\n"
    assert json.loads((tmp_path / "keras.json").read_text())["backend"] == "tensorflow"
    assert "No module named 'tensorflow'" in run(code, KERAS_HOME=tmp_path, KERAS_BACKEND="tensorflow")[1]


def test_no_compiler_gives_one_warning_and_the_right_answer(tmp_path):
    output, errors, status = run(PROGRAM, flags=f"compiledir={tmp_path}", PATH=tmp_path)
    assert (output, status) == (ANSWER, 0)
    (warning,) = errors.splitlines()
    assert "apt install g++" in warning


def test_a_compiler_turned_off_on_purpose_gives_no_warning():
    assert run(PROGRAM, flags="cxx=") == (ANSWER, "", 0)


def test_flags_of_cudnn_that_theano_has_removed_change_nothing(tmp_path):
    (tmp_path / "theanorc").write_text("[dnn.conv]\nalgo_bwd = deterministic\nworkmem = small\n")
    assert run(PROGRAM, flags="cxx=", THEANORC=tmp_path / "theanorc") == (ANSWER, "", 0)


def test_a_wrong_compiler_is_named():
    assert "'/missing/g++', which was not found" in only_error(run("import theano", flags="cxx=/missing/g++"))


def test_missing_python_headers_are_named(tmp_path):
    code = f"import sysconfig; sysconfig.get_path = lambda name: {str(tmp_path)!r}; import theano"
    assert "apt install python3." in only_error(run(code))


def test_an_unwritable_cache_is_named(tmp_path):
    (tmp_path / "file").touch()
    error = only_error(run("import theano", flags=f"compiledir={tmp_path}/file/cache"))
    assert f"{tmp_path}/file/cache" in error
    assert "THEANO_FLAGS=base_compiledir=" in error


def test_an_unsupported_numpy_is_named():
    error = only_error(run("import numpy; numpy.__version__ = '2.1.0'; import theano"))
    assert "NumPy 2.1.0" in error
    assert "pip install 'numpy>=1.26,<2'" in error


def test_a_bad_switch_is_named():
    error = only_error(run("import mklrnn", MKLRNN_PRECOMPILED_HEADER="maybe"))
    assert "MKLRNN_PRECOMPILED_HEADER is 'maybe'; set it to 1" in error


def test_with_no_compiler_and_default_settings_a_program_runs_even_with_no_home(tmp_path):
    for home in tmp_path, Path(os.devnull):
        output, errors, status = run(PROGRAM, THEANO_FLAGS=None, PATH=tmp_path, HOME=home)
        assert (output, errors.count("\n"), status) == (ANSWER, 1, 0)


def test_a_processor_that_the_compiler_does_not_know_is_named():
    error = only_error(run("import theano", flags="gcc.cxxflags=-march=znver99"))
    assert "does not know" in error and "znver99" in error and "x86-64-v3" in error


def write_packages(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return os.pathsep.join([str(folder), str(ROOT)])


@pytest.mark.parametrize(("version", "quote"), [("1.0.4", "'"), ("1.0.5", '"')], ids=["earlier", "PyMC"])
def test_another_theano_is_left_alone_and_mklrnn_says_why_it_cannot_work(version, quote, tmp_path):
    files = {
        "theano/__init__.py": "from . import configdefaults",
        "theano/version.py": f'FALLBACK_VERSION = "{version}+unknown"',
        "theano/configdefaults.py": f"warning = {quote}g++ not detected{quote}",
    }
    output, errors, _ = run(
        "import theano; print('imported'); import mklrnn", PYTHONPATH=write_packages(tmp_path, files)
    )
    assert output == "imported\n" and errors.startswith("Traceback")
    assert f"mklrnn needs Theano 1.0.5, and {tmp_path}/theano is another release, or a fork" in errors


def test_other_packages_of_the_same_names_are_left_alone_beside_an_old_finder(tmp_path):
    modules = ["keras.callbacks", "lasagne", "blocks.algorithms", "fuel.schemes"]
    files = {f"{name.replace('.', '/')}/__init__.py": "" for name in ["keras", "blocks", "fuel", *modules]}
    code = f"""
import importlib, sys
class OldFinder:
    def find_module(self, name, path=None): pass
sys.meta_path.insert(1, OldFinder())
print({{type(importlib.import_module(name).__loader__).__name__ for name in {modules}}})
"""
    assert run(code, PYTHONPATH=write_packages(tmp_path, files)) == ("{'SourceFileLoader'}\n", "", 0)


@pytest.mark.parametrize("damage", [{}, {"mklrnn/stored_names.py": "def ("}], ids=["gone", "damaged"])
def test_the_hook_of_a_broken_install_breaks_no_import(damage, tmp_path):
    files = {"_mklrnn_hook.py": (ROOT / "_mklrnn_hook.py").read_text(), "keras.py": "", "theano.py": ""}
    _, errors, status = run("import keras, theano", PYTHONPATH=write_packages(tmp_path, files | damage))
    (warning,) = errors.splitlines()
    assert status == 0 and "Install mklrnn again" in warning


def test_a_full_disk_is_named_at_once_by_the_compile_lock(tmp_path):
    code = """
import resource, theano
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
theano.gof.compilelock.get_lock()
"""
    assert "free some space" in only_error(run(code, flags=f"cxx=,compiledir={tmp_path}"))
