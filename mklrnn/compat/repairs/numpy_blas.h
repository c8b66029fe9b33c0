// The BLAS functions that Theano's Ops call, forwarded to the OpenBLAS in NumPy's wheel.
// That library has 64-bit integers, and its names end in "64_". Matrices are column-major.

#include <dlfcn.h>
#include <stdint.h>

namespace numpy_blas {

// Called as the module loads, under the GIL. Looking the library up then keeps its path out of the cache.
static void* find(const char* name) {
    PyObject* core = PyImport_ImportModule("numpy.core._multiarray_umath");
    PyObject* path = core ? PyModule_GetFilenameObject(core) : NULL;
    PyObject* bytes = path ? PyUnicode_EncodeFSDefault(path) : NULL;
    void* library = bytes ? dlopen(PyBytes_AS_STRING(bytes), RTLD_LAZY | RTLD_NOLOAD) : NULL;
    Py_XDECREF(bytes);
    Py_XDECREF(path);
    Py_XDECREF(core);
    return library ? dlsym(library, name) : NULL;
}

template <typename Real>
class Routines {
    typedef const int64_t& Int;  // Fortran takes every argument by reference
    typedef void (*Gemm)(const char&, const char&, Int, Int, Int, const Real&, const Real*, Int, const Real*,
                         Int, const Real&, Real*, Int);
    typedef void (*Gemv)(const char&, Int, Int, const Real&, const Real*, Int, const Real*, Int, const Real&,
                         Real*, Int);
    typedef Real (*Dot)(Int, const Real*, Int, const Real*, Int);

    const Gemm matrix_product;

public:
    const Gemv gemv;
    const Dot dot;

    Routines(const char* gemm_name, const char* gemv_name, const char* dot_name)
        : matrix_product((Gemm)find(gemm_name)), gemv((Gemv)find(gemv_name)), dot((Dot)find(dot_name)) {}

    // c (m, n) = alpha * op(a) (m, k) * op(b) (k, n) + beta * c. With one row or column, gemv saves packing.
    void gemm(char op_a, char op_b, int m, int n, int k, Real alpha, const Real* a, int lda, const Real* b,
              int ldb, Real beta, Real* c, int ldc) const {
        const bool plain_a = op_a == 'N' || op_a == 'n', plain_b = op_b == 'N' || op_b == 'n';
        if (n == 1 && k > 0)
            gemv(op_a, plain_a ? m : k, plain_a ? k : m, alpha, a, lda, b, plain_b ? 1 : ldb, beta, c, 1);
        else if (m == 1 && k > 0)
            gemv(plain_b ? 'T' : 'N', plain_b ? k : n, plain_b ? n : k, alpha, b, ldb, a, plain_a ? lda : 1,
                 beta, c, ldc);
        else
            matrix_product(op_a, op_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
    }
};

static const Routines<float> s("sgemm_64_", "sgemv_64_", "sdot_64_");
static const Routines<double> d("dgemm_64_", "dgemv_64_", "ddot_64_");

}  // namespace numpy_blas

#define NUMPY_BLAS_DEFINE(prefix, Real)                                                                      \
    void prefix##gemm_(char* op_a, char* op_b, const int* m, const int* n, const int* k, const Real* alpha,  \
                       const Real* a, const int* lda, const Real* b, const int* ldb, const Real* beta,       \
                       Real* c, const int* ldc) {                                                            \
        numpy_blas::prefix.gemm(*op_a, *op_b, *m, *n, *k, *alpha, a, *lda, b, *ldb, *beta, c, *ldc);         \
    }                                                                                                        \
    void prefix##gemv_(char* op, const int* m, const int* n, const Real* alpha, const Real* a,               \
                       const int* lda, const Real* x, const int* incx, const Real* beta, Real* y,            \
                       const int* incy) {                                                                    \
        numpy_blas::prefix.gemv(*op, *m, *n, *alpha, a, *lda, x, *incx, *beta, y, *incy);                    \
    }                                                                                                        \
    Real prefix##dot_(const int* n, const Real* x, const int* incx, const Real* y, const int* incy) {        \
        return numpy_blas::prefix.dot(*n, x, *incx, y, *incy);                                               \
    }

NUMPY_BLAS_DEFINE(s, float)
NUMPY_BLAS_DEFINE(d, double)
#undef NUMPY_BLAS_DEFINE
