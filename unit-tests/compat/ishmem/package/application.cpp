// It checks the package's flags without including ishmem.h, which takes seconds to compile.
#if !defined(SYCL_LANGUAGE_VERSION) || __cplusplus < 201703L || !__has_include(<ishmemx.h>)
#error "ISHMEM::ISHMEM does not give what ishmem.h needs"
#endif

#include <shmem.h>

#include <cstdio>

extern "C" void __sycl_register_lib(void *);

int main() {
    // Only a link with -fsycl finds this.
    void (*volatile from_sycl)(void *) = __sycl_register_lib;
    int major = 0, minor = 0;
    shmem_info_get_version(&major, &minor);
    std::printf("linked to OpenSHMEM %d\n", from_sycl ? major : 0);
}
