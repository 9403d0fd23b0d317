"""The allowlist of variables that ordinary programs and their tools need."""

import re
from fnmatch import translate

from hillclimbd.runner.sandbox.lease_variables import THREAD_VARIABLES

# Shell patterns, by subject.
_ALLOWED = {
    "session": """
        PATH HOME USER LOGNAME SHELL HOSTNAME TZ TZDIR LANG LANGUAGE LC_* TERM TERMINFO* COLORTERM
        NO_COLOR FORCE_COLOR TMPDIR XDG_* CI SOURCE_DATE_EPOCH HILLCLIMB_*
    """,
    "certificates": "SSL_CERT_* *_CA_BUNDLE *_CAINFO OPENSSL_CONF OPENSSL_MODULES",
    "loader and allocators": """
        LD_LIBRARY_PATH LD_RUN_PATH LD_PRELOAD LD_BIND_NOW
        GLIBC_TUNABLES MALLOC_* MIMALLOC_* TCMALLOC_* *SAN_OPTIONS LOCALE_ARCHIVE*
    """,
    "compilers": """
        CC CXX CPP FC F77 F90 F95 AR AS LD NM RANLIB STRIP OBJCOPY OBJDUMP GCC GXX GFORTRAN
        CFLAGS CXXFLAGS CPPFLAGS FFLAGS FCFLAGS FORTRANFLAGS LDFLAGS LDLIBS LIBS MAKEFLAGS NIX_*
        GCC_* LLVM_* CMAKE_* MESON_* PKG_CONFIG* CCACHE_* SCCACHE_* VCPKG_* ZIG_*
    """,
    "Python": """
        PYTHON* VIRTUAL_ENV* PYENV_* CONDA_* _CONDA_* _CE_* MAMBA_* PIXI_* PIP_* UV_* PYTEST_*
        MPLBACKEND NPY_* NUMBA_* NUMEXPR_* POLARS_* JOBLIB_* LOKY_*
    """,
    "other runtimes": """
        RUST_* RUSTUP_* RUSTC* RUSTFLAGS CARGO_* CGO_* GOOS GOARCH GOAMD64 GOARM GOARM64 GOBIN GOENV
        GOFLAGS GOCACHE GOMODCACHE GOPROXY GOSUMDB GONOSUMDB GOPRIVATE GOTOOLCHAIN GOEXPERIMENT
        GO111MODULE GOGC GOMEMLIMIT GOMAXPROCS GODEBUG JAVA_* _JAVA_OPTIONS JDK_* CLASSPATH
        MAVEN_OPTS GRADLE_OPTS SBT_OPTS NODE_* NVM_* NPM_CONFIG_* npm_config_* BUN_* DENO_* DOTNET_*
        JULIA_* R_LIBS* PERL5* RUBYLIB RUBYOPT RBENV_* LUA_* OCAML* OPAM* ELAN_* LEAN_* ASDF_*
        MISE_*
    """,
    "numerical libraries": """
        OMP_* GOMP_* KMP_* MKL_* OPENBLAS_* GOTO_* BLIS_* TBB_* ONEDNN_* DNNL_* *_LICENSE_FILE
    """,
    "devices": """
        CUDA* NVIDIA_* NVCC_* NCCL_* CUBLAS_* CUDNN_* CUPY_* TRITON_* ROCM_* ROCR_* HIP_* HSA_*
        ONEAPI_* SYCL_* ZE_* OCL_* POCL_* VK_* MUJOCO_GL PYOPENGL_PLATFORM
    """,
    "machine learning": """
        TORCH_* TORCHINDUCTOR_* PYTORCH_* TF_CPP_* TF_XLA_* TF_ENABLE_* TF_FORCE_* TF_NUM_*
        TF_DETERMINISTIC_OPS JAX_* XLA_* KERAS_* HF_HUB_* HF_DATASETS_* HF_ENDPOINT TRANSFORMERS_*
        TOKENIZERS_PARALLELISM
    """,
    "MPI": "MPI_* MPICC MPICXX MPIFC OMPI_* OPAL_* PRTE_* MPICH_* I_MPI_* UCX_* FI_*",
    "environment modules": """
        MODULE_VERSION* MODULES_* __MODULES_* LOADEDMODULES _LMFILES_ LMOD_* __LMOD_* _ModuleTable*
        BASH_ENV BASH_FUNC_*module* BASH_FUNC_ml[%(]* EBROOT* EBVERSION* SPACK_* CRAY* PE_ENV
    """,
}
_PATTERNS = [*THREAD_VARIABLES, *" ".join(_ALLOWED.values()).split()]
_LISTED = re.compile("|".join(map(translate, _PATTERNS)))
# Each tool has its own of these. They count only if they hold an absolute path.
_LOCATION = re.compile(r"(PATH|HOME|ROOT|DIRS?|_PREFIX|_CACHE|_DATA)$")
_PROXY = re.compile(r"(https?|ftp|all|no)_proxy", re.IGNORECASE)


def is_standard(name: str, value: str) -> bool:
    return bool(_LISTED.match(name) or (value.startswith(("/", ":/")) and _LOCATION.search(name)))


def is_proxy(name: str) -> bool:
    return bool(_PROXY.fullmatch(name))
