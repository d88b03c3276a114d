/* A loader of API version 1.1, as far as the library asks before refusing it. */
#include <level_zero/loader/ze_loader.h>

ze_result_t zeInit(ze_init_flags_t flags) {
    (void)flags;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zelLoaderGetVersions(size_t *count, zel_component_version_t *versions) {
    if (versions) *versions = (zel_component_version_t){"loader", ZE_API_VERSION_1_1, {1, 2, 3}};
    *count = 1;
    return ZE_RESULT_SUCCESS;
}
