"""Builds that were written for NVSHMEM, pointed at PREFIX/nvshmem."""

from __future__ import annotations

import os
import re
import shutil
from pathlib import Path

from commands import CUDA, HERE, PREFIX, main, require, run

TREE = PREFIX / "nvshmem"
HELLO = "PE 0 of 1, release 3.9.1\n"


def libraries(work: Path) -> None:
    # As beside Open MPI, another library's shmem.h is in the path.
    (work / "shmem.h").write_text("#error not symheap's\n")
    (work / "linked").symlink_to(TREE)
    includes = [f"-I{folder}" for folder in (work, work / "linked/include", CUDA / "include")]
    run("c++", *includes, "-MMD", "-c", HERE / "package/hello.cpp", "-o", work / "hello.o")
    for header in re.findall(r"/\S+\.h(?:pp)?\b", (work / "hello.d").read_text()):
        require(os.path.exists(os.path.normpath(header)), f"Ninja would never find {header}")
    for names in ("-lnvshmem", "-lnvshmem_host -lnvshmem_device", "-l:libnvshmem_host.so.3"):
        run("c++", work / "hello.o", f"-L{TREE}/lib", *names.split(), "-o", work / "hello")
        path = "" if names == "-lnvshmem" else TREE / "lib"
        launcher = TREE / "bin/nvshmrun"
        require(run(launcher, "-n", "1", work / "hello", LD_LIBRARY_PATH=path) == HELLO, names)
        needs = run("readelf", "--dynamic", work / "hello")
        require("[libnvshmem" not in needs, f"with {names}, NVIDIA's library could be loaded")
    for folder in ("c_api", "non_abi"):
        text = (TREE / "include" / folder / "nvshmem_version.h").read_text()
        found = re.findall(r"NVSHMEM_VENDOR_[A-Z]+_VERSION ([0-9]*)", text)
        require(found == ["3", "9", "1"], f"a build would read the version {found}")


def package(work: Path) -> None:
    # NVIDIA's Python wheels lack the name libcudart.so, which CMake looks for.
    runtime = next((CUDA / "lib").glob("libcudart.so*"))
    configure = ["cmake", "-S", str(HERE / "package"), "-B", str(work), "-UNVSHMEM_*"]
    configure += [f"-DCUDAToolkit_ROOT={CUDA}", f"-DCUDA_CUDART={runtime}", "-UCMAKE_PREFIX_PATH"]
    on_path = f"{PREFIX}/bin:{os.environ['PATH']}"
    for unasked in (
        run(*configure, f"-DCMAKE_PREFIX_PATH={PREFIX}/bin/..", fails=True),
        run(*configure, fails=True, PATH=on_path, OLDPWD=TREE, OTHER=f"{TREE}-real"),
    ):
        require("set NVSHMEM_ROOT" in unasked, "the prefix alone should not answer for NVSHMEM")
    run(*configure, f"-DCMAKE_PREFIX_PATH={PREFIX}/lib/symheap/compat", PATH=on_path)
    run(*configure, f"-DNVSHMEM_ROOT={TREE}", PATH=on_path)
    run(*configure, NVSHMEM_DIR=TREE / "lib/cmake/nvshmem", PATH=on_path)
    run("cmake", "--build", work)
    require(run(work / "hello") == HELLO, "the program's output")


def foreign(work: Path) -> None:
    """A binary that was linked with a library of NVIDIA's soname and symbol version."""
    (work / "library.c").write_text(
        "int nvshmem_selected_device_transport;\n"
        "void nvshmemid_hostlib_init_attr(void) {}\nvoid nvshmem_int_put(void) {}\n"
    )
    (work / "library.map").write_text("NVSHMEM { global: *; };\n")
    (work / "theirs.c").write_text(
        "extern int nvshmem_selected_device_transport;\n"
        "void nvshmemid_hostlib_init_attr(void), nvshmem_int_put(void);\n"
        "int main(int argc, char **argv) {\n"
        "    if (argc > 1) nvshmemid_hostlib_init_attr(), nvshmem_int_put();\n"
        "    return nvshmem_selected_device_transport;\n}\n"
    )
    options = f"-Wl,-soname,libnvshmem_host.so.3,--version-script={work}/library.map"
    run("cc", "-shared", "-fPIC", options, work / "library.c", "-o", work / "library.so")
    run("cc", work / "theirs.c", work / "library.so", "-Wl,-z,now", "-o", work / "theirs")
    require(run(work / "theirs", LD_LIBRARY_PATH=TREE / "lib") == "", "only loading it is harmless")
    refusal = run(work / "theirs", "init", fails=True, LD_LIBRARY_PATH=TREE / "lib")
    expected = (
        "symheap: nvshmemid_hostlib_init_attr: .*theirs was compiled against NVIDIA's.*rebuild"
    )
    require(re.match(expected, refusal), "the refusal names the binary and the remedy")


def deep_ep(work: Path) -> None:
    """A PyTorch extension with DeepEP's shape: its own header, a device link, and a library."""
    (work / "utils.cuh").write_text(
        "__device__ inline int ld_acquire_sys_global(const volatile int *word) { return *word; }\n"
    )
    (work / "ibgda_device.cuh").write_text(
        "#include <device_host_transport/nvshmem_common_ibgda.h>\n"
        "static_assert(NVSHMEMI_IBGDA_MIN_QP_DEPTH >= 64);\n"
    )
    (work / "dispatch.cu").write_text(
        '#include "ibgda_device.cuh"\n'
        "__global__ void __launch_bounds__(1024, 1) dispatch(uint64_t to, uint64_t from, int *count) {\n"
        "    nvshmemi_ibgda_put_nbi_warp<true>(to, from, 7168, 1, 0, threadIdx.x % 32, 0);\n"
        "    nvshmemi_ibgda_amo_nonfetch_add(count, 1, 1, 0);\n"
        "    while (!ld_acquire_sys_global(count)) {}\n"
        "    nvshmemx_barrier_all_block();\n"
        "    cg::this_grid().sync();\n}\n"
    )
    nvcc = [f"{CUDA}/bin/nvcc", "-arch=sm_90", "-rdc=true", "-Xcompiler=-fPIC", f"-I{TREE}/include"]
    nvcc += [f"-D__CUDA_NO_{what}__" for what in ("HALF_CONVERSIONS", "BFLOAT16_CONVERSIONS")]
    nvcc += ["-D__CUDA_NO_HALF_OPERATORS__", str(work / "dispatch.cu"), "-o", str(work / "ep.so")]
    require("replace ibgda_device.cuh" in run(*nvcc, "-E", fails=True), "the remedy is named")
    shutil.copy(TREE / "share/deep_ep/ibgda_device.cuh", work)
    link = ["-lnvshmem_device", "-l:libnvshmem_host.so", "-Xlinker=-z,defs", "-Xnvlink=-Werror"]
    run(*nvcc, "-shared", f"-L{CUDA}/lib", f"-L{TREE}/lib", *link)


if __name__ == "__main__":
    main(libraries, package, foreign, deep_ep)
