/* Adds to the installed loader the one call that the watchdog needs of a newer. With
 * TEST_BUSY_GPU, the device has work that never ends. */
#include <level_zero/ze_api.h>
#include <stdlib.h>
#include <unistd.h>

ze_result_t zeDeviceSynchronize(ze_device_handle_t device) {
    while (getenv("TEST_BUSY_GPU")) pause();
    return device ? ZE_RESULT_SUCCESS : ZE_RESULT_ERROR_INVALID_NULL_HANDLE;
}
