// The loader rejects a driver that lacks one of these tables, but takes one that leaves it empty.
#include <level_zero/ze_api.h>

#define EMPTY(name) \
    ze_result_t name##ProcAddrTable(ze_api_version_t, void *) { return ZE_RESULT_SUCCESS; }

extern "C" {
// clang-format off
EMPTY(zeGetDeviceExp) EMPTY(zeGetCommandQueue) EMPTY(zeGetImage) EMPTY(zeGetImageExp)
EMPTY(zeGetFence) EMPTY(zeGetEventExp) EMPTY(zeGetModule) EMPTY(zeGetModuleBuildLog)
EMPTY(zeGetKernel) EMPTY(zeGetKernelExp) EMPTY(zeGetSampler) EMPTY(zeGetPhysicalMem)
EMPTY(zeGetVirtualMem) EMPTY(zeGetFabricVertexExp) EMPTY(zeGetFabricEdgeExp) EMPTY(zesGetDriver)
EMPTY(zesGetDevice) EMPTY(zesGetScheduler) EMPTY(zesGetPerformanceFactor) EMPTY(zesGetPower)
EMPTY(zesGetFrequency) EMPTY(zesGetEngine) EMPTY(zesGetStandby) EMPTY(zesGetFirmware)
EMPTY(zesGetMemory) EMPTY(zesGetFabricPort) EMPTY(zesGetTemperature) EMPTY(zesGetPsu)
EMPTY(zesGetFan) EMPTY(zesGetLed) EMPTY(zesGetRas) EMPTY(zesGetDiagnostics) EMPTY(zetGetDevice)
EMPTY(zetGetContext) EMPTY(zetGetCommandList) EMPTY(zetGetModule) EMPTY(zetGetKernel)
EMPTY(zetGetMetricGroup) EMPTY(zetGetMetricGroupExp) EMPTY(zetGetMetric) EMPTY(zetGetMetricStreamer)
EMPTY(zetGetMetricQueryPool) EMPTY(zetGetMetricQuery) EMPTY(zetGetTracerExp) EMPTY(zetGetDebug)
// clang-format on
}
