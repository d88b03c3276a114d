// The library's entry points by which the headers' host code prints a warning or an error.
// `routine` is a static string.
#pragma once

namespace symheap::detail {

extern "C" {
void symheap_device_warn(const char *routine, const char *reason);
// Ends the job.
void symheap_device_fail(const char *routine, const char *reason);
}

}  // namespace symheap::detail
