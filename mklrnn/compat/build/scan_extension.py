"""The repair of scan's C loop, which Cython 0.28 wrote against internals of Python that have changed."""

from ..importer import repair

# Cython's own switches select code that uses only the public API.
_SWITCHES = """\
#define CYTHON_FAST_THREAD_STATE 0
#define CYTHON_FAST_PYCALL 0
#define CYTHON_USE_PYLONG_INTERNALS 0
#line 1
"""

_REPLACEMENTS = {
    # These code objects only name a function and a line in tracebacks.
    "  PyCode_New(a, k, l, s, f, code, c, n, v, fv, cell, fn, name, fline, lnos)": (
        "  PyCode_NewEmpty(PyUnicode_AsUTF8(fn), PyUnicode_AsUTF8(name), fline)"
    ),
    "(frame)->f_lineno = (lineno)": "(void)0",
    "PyUnicode_GET_SIZE(": "PyUnicode_GET_LENGTH(",
    "PyObject* tmp_tb = tstate->curexc_traceback;": (
        "PyObject *tmp_type, *tmp_value, *tmp_tb; PyErr_Fetch(&tmp_type, &tmp_value, &tmp_tb);"
        " Py_INCREF(tb); PyErr_Restore(tmp_type, tmp_value, tb); Py_XDECREF(tmp_tb); tmp_tb = tb;"
    ),
    "tstate->curexc_traceback = tb;\n            Py_XDECREF(tmp_tb);": "\n",
    "if (unlikely(Py_SIZE(x) < 0)) {": "if (unlikely(PyLong_AsDouble(x) < 0)) {",
    # Python 2's implicit relative imports, which now give an ImportWarning.
    "strchr(__Pyx_MODULE_NAME, '.')": "0",
}


def modernise(source: str) -> str:
    """Return scan_perform.c as Python 3.11 and 3.12 can compile it."""
    for old, new in _REPLACEMENTS.items():
        source = source.replace(old, new)
    return _SWITCHES + source


edits = repair("scan-extension", modernise=modernise)
edits["theano.scan_module.scan_perform_ext"] = {"code = f.read()": "code = modernise(f.read())"}
