// OpenSHMEM calls, and kernels that wait for each other, queued on a stream from the host.
//
//   symheap::on(stream).put(dest, source, count, pe);
//
// The stream is a CUDA or HIP stream, a SYCL queue, or a symheap::host_stream. Every call returns
// at once. A file that a plain C++ compiler builds can use CUDA streams too.
#pragma once

#include "device.hpp"

#if defined(__HIP__)
#include "stream/hip.hpp"
#include "stream/launch_gpu.hpp"
#elif defined(__CUDACC__)
#include "stream/cuda.hpp"
#include "stream/launch_gpu.hpp"
#elif defined(SYCL_LANGUAGE_VERSION)
#include "stream/launch_sycl.hpp"
#include "stream/sycl.hpp"
#else
#include "stream/cuda.hpp"
#include "stream/host.hpp"
#include "stream/launch_host.hpp"
#endif
