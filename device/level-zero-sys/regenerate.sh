#!/bin/sh
# Rewrites src/bindings.rs. Needs bindgen and the headers of Level Zero 1.4 (loader 1.8), the
# oldest version that symheap supports: later ones keep its ABI.
set -eu
cd "$(dirname "$0")"
bindgen wrapper.h --output src/bindings.rs \
    --no-doc-comments --no-layout-tests --with-derive-default --no-derive-debug --size_t-is-usize \
    --no-prepend-enum-name --dynamic-loading Library --dynamic-link-require-all \
    --allowlist-function 'zeDriverGet(ApiVersion)?|zeContextMakeMemoryResident' \
    --allowlist-function 'zeDeviceGet(SubDevices|(Memory|MemoryAccess|CommandQueueGroup|P2P)?Properties)?' \
    --allowlist-function 'zeCommandList(CreateImmediate|Destroy|Append(Barrier|MemoryCopy|MemoryFill))' \
    --allowlist-function 'zeEvent(Pool)?(Create|Destroy)|zeEvent(QueryStatus|HostReset|HostSynchronize)' \
    --allowlist-function 'zeMem(AllocDevice|AllocHost|Free|GetAllocProperties|(Get|Open|Close)IpcHandle)' \
    --allowlist-type 'ze_(init|event_pool|event_scope|memory_access_cap)_flag_t|ze_init_flags_t' \
    --allowlist-type 'ze_(command_queue_group|device_p2p)_property_flag_t|zel_component_version_t'
