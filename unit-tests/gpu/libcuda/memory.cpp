// Device memory is a memfd, mapped twice: at the device's address, which only kernels can touch,
// and at a private one, through which copies go.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "driver.hpp"

using namespace test_cuda;
using Lock = std::lock_guard<std::mutex>;

namespace {

constexpr size_t GRANULARITY = 2 * MIB;
constexpr int READ_WRITE = PROT_READ | PROT_WRITE;
const size_t PAGE = sysconf(_SC_PAGESIZE);
// The bytes that cuMemCreate has given out.
std::atomic<size_t> taken;

void *pointer(CUdeviceptr address) { return reinterpret_cast<void *>(address); }
CUdeviceptr address_of(const void *pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

struct Physical {
    int fd;
    size_t size, charged = 0;
    bool shareable = false, allows_rdma = false;
    char *bytes = static_cast<char *>(mmap(nullptr, size, READ_WRITE, MAP_SHARED, fd, 0));

    Physical(int descriptor, size_t length) : fd(descriptor), size(length) {}

    // New memory is not zero. Dirtying all of it would take most of a test's time.
    explicit Physical(size_t length) : Physical(memfd_create("gpu", MFD_CLOEXEC), length) {
        REQUIRE(bytes != MAP_FAILED && ftruncate(fd, size) == 0);
        for (size_t at = 0; at < size; at += MIB) {
            std::memset(bytes + at, 0xa5, std::min(size - at, at ? 64 : MIB / 16));
        }
    }

    ~Physical() {
        munmap(bytes, size);
        close(fd);
        taken -= charged;
    }
};

using Handle = std::shared_ptr<Physical>;

struct Range {
    size_t size;
    // Null for a reservation, and for pinned host memory.
    Handle memory = nullptr;
    bool accessible = false;
    // By cuMemAlloc or cuMemHostAlloc.
    bool allocated = false;
    // The one that was current when it was made, if any was.
    CUcontext context = current_context();
};

// Ranges that do not overlap, by their starts.
struct Ranges : std::map<CUdeviceptr, Range> {
    value_type *overlapping(CUdeviceptr start, size_t size = 1) {
        auto found = lower_bound(start + size);
        if (found == begin()) return nullptr;
        return --found, found->first + found->second.size > start ? &*found : nullptr;
    }

    bool holds(CUdeviceptr start, size_t size) {
        const auto *found = overlapping(start);
        return found && start + size <= found->first + found->second.size;
    }
};

struct Memory {
    std::mutex mutex;
    Ranges device, reserved, pinned;
    std::set<Handle *> handles;
    std::vector<std::function<void()>> late_memsets;
    int running_kernels = 0;
    // Negative on a CPU without memory protection keys.
    const int key = is_on("no-keys") ? -1 : pkey_alloc(0, PKEY_DISABLE_ACCESS);

    void protect(CUdeviceptr start, const Range &range) const {
        if (!range.accessible) return;
        const int access = running_kernels ? READ_WRITE : PROT_NONE;
        REQUIRE(0 == (key >= 0 ? pkey_mprotect(pointer(start), range.size, READ_WRITE, key)
                               : mprotect(pointer(start), range.size, access)));
    }

    void add_kernel(int change) {
        if (key >= 0) return void(pkey_set(key, change > 0 ? 0 : PKEY_DISABLE_ACCESS));
        const Lock lock(mutex);
        running_kernels += change;
        if (running_kernels != (change > 0)) return;
        for (const auto &[start, range] : device) protect(start, range);
    }

    Handle &known(CUmemGenericAllocationHandle handle) {
        REQUIRE(handles.count(reinterpret_cast<Handle *>(handle)));
        return *reinterpret_cast<Handle *>(handle);
    }

    CUmemGenericAllocationHandle add(Handle physical) {
        const Lock lock(mutex);
        ++live[HANDLES];
        return address_of(*handles.insert(new Handle(physical)).first);
    }
} &memory = *new Memory;

CUdeviceptr map(CUdeviceptr at, size_t size, int fd) {
    const int flags = (fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED) | (at ? MAP_FIXED : 0);
    void *const mapped = mmap(pointer(at), size, PROT_NONE, flags | MAP_NORESERVE, fd, 0);
    REQUIRE(mapped != MAP_FAILED);
    return address_of(mapped);
}

enum class Side { pageable, pinned, device };

Side side_of(CUdeviceptr start, size_t size) {
    const Lock lock(memory.mutex);
    if (memory.device.overlapping(start) || memory.reserved.overlapping(start)) return Side::device;
    if (memory.pinned.holds(start, size)) return Side::pinned;
    if (memory.pinned.overlapping(start, size)) misuse("a copy", "it spans two kinds of memory");
    return Side::pageable;
}

// Where a copy can touch the bytes at `start`. It cuts `size` to the end of their mapping.
char *reach(CUdeviceptr start, Side side, size_t &size) {
    if (side != Side::device) return static_cast<char *>(pointer(start));
    const Lock lock(memory.mutex);
    const auto *found = memory.device.overlapping(start);
    if (!found || !found->second.accessible) misuse("a copy", "its device memory is not mapped");
    size = std::min<size_t>(size, found->first + found->second.size - start);
    return found->second.memory->bytes + (start - found->first);
}

// memcpy may store a word twice, which would undo an atomic that came between.
template <class Word>
bool copy_words(char *to, const char *from, size_t size) {
    if ((address_of(to) | address_of(from) | size) % sizeof(Word) || size > PAGE) return false;
    for (size_t at = 0; at < size; at += sizeof(Word)) {
        const Word word =
            __atomic_load_n(reinterpret_cast<const Word *>(from + at), __ATOMIC_ACQUIRE);
        __atomic_store_n(reinterpret_cast<Word *>(to + at), word, __ATOMIC_RELEASE);
    }
    return true;
}

void copy(CUdeviceptr to, Side to_side, CUdeviceptr from, Side from_side, size_t size) {
    for (size_t part; (part = size); to += part, from += part, size -= part) {
        char *const dest = reach(to, to_side, part), *const source = reach(from, from_side, part);
        if (copy_words<uint64_t>(dest, source, part) || copy_words<uint32_t>(dest, source, part) ||
            copy_words<uint16_t>(dest, source, part)) {
            continue;
        }
        std::memcpy(dest, source, part);
    }
}

CUresult copy_later(const char *call, CUdeviceptr to, Side to_side, CUdeviceptr from,
                    Side from_side, size_t size, CUstream stream) {
    require_context(call);
    if (to_side == Side::pageable || from_side == Side::pageable || side_of(to, size) != to_side ||
        side_of(from, size) != from_side) {
        misuse(call, "a side is pageable, which may synchronise, or is of the wrong kind");
    }
    if (to < from + size && from < to + size) misuse(call, "its sides overlap");
    count(&test_cuda_counters_t::copied, size);
    enqueue(stream, [=] {
        // The driver does a copy within a GPU with a kernel.
        if (to_side == from_side) await_room();
        copy(to, to_side, from, from_side, size);
    });
    return CUDA_SUCCESS;
}

void pin(CUdeviceptr start, size_t size, unsigned flags, bool allocated) {
    const Lock lock(memory.mutex);
    REQUIRE(size > 0 && flags & CU_MEMHOSTREGISTER_DEVICEMAP);
    REQUIRE(!memory.pinned.overlapping(start, size) && !memory.device.overlapping(start, size));
    memory.pinned[start] = {size, nullptr, true, allocated};
    ++live[PINNED];
}

bool has_room_to_pin(size_t size) {
    const Lock lock(memory.mutex);
    for (const auto &[start, range] : memory.pinned) size += range.size;
    return !is_on("pin-limit") || size <= 64 * MIB;
}

void set_bytes(CUdeviceptr start, unsigned char value, size_t size) {
    for (size_t done = 0, part; (part = size - done); done += part) {
        char *const bytes = reach(start + done, Side::device, part);
        const bool whole_pages = (address_of(bytes) | part) % PAGE == 0;
        if (value || !whole_pages || madvise(bytes, part, MADV_REMOVE) != 0) {
            std::memset(bytes, value, part);
        }
    }
}

void unpin(CUdeviceptr start, bool allocated) {
    // On an H100 this too waits for the running kernels, and holds up launches meanwhile.
    test_cuda_load_lazily();
    const Lock lock(memory.mutex);
    REQUIRE(memory.pinned.count(start) && memory.pinned[start].allocated == allocated);
    // The pages must still be there.
    REQUIRE(msync(pointer(start - start % PAGE), memory.pinned[start].size, MS_ASYNC) == 0);
    if (allocated) munmap(pointer(start - start % PAGE), memory.pinned[start].size + start % PAGE);
    memory.pinned.erase(start);
    --live[PINNED];
}

}  // namespace

DeviceAccess::DeviceAccess() { memory.add_kernel(1); }
DeviceAccess::~DeviceAccess() { memory.add_kernel(-1); }

char *test_cuda::expose(CUdeviceptr start, size_t size) {
    const Lock lock(memory.mutex);
    REQUIRE(memory.device.holds(start, size));
    const auto &[first, range] = *memory.device.overlapping(start);
    return range.memory->allows_rdma ? range.memory->bytes + (start - first) : nullptr;
}

CUresult cuMemAlloc(CUdeviceptr *start, size_t size) {
    MAY_WAIT;
    REQUIRE(size > 0);
    const Range range{size, std::make_shared<Physical>(size), true, true};
    const Lock lock(memory.mutex);
    *start = map(0, size, range.memory->fd);
    memory.protect(*start, memory.device[*start] = range);
    ++live[ALLOCATIONS];
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr start) {
    MAY_WAIT;
    wait_for_all_streams();
    const Lock lock(memory.mutex);
    REQUIRE(memory.device.count(start) && memory.device[start].allocated);
    munmap(pointer(start), memory.device[start].size);
    memory.device.erase(start);
    --live[ALLOCATIONS];
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **start, size_t size, unsigned flags) {
    MAY_WAIT;
    // Neither zeroed nor on a page of its own.
    constexpr size_t SKEW = 512;
    const CUdeviceptr pages = map(0, size + SKEW, -1);
    mprotect(pointer(pages), size + SKEW, READ_WRITE);
    *start = std::memset(pointer(pages + SKEW), 0xa5, std::min(size, 4 * PAGE));
    pin(pages + SKEW, size, flags, true);
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *start) {
    MAY_WAIT;
    unpin(address_of(start), true);
    return CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void *start, size_t size, unsigned flags) {
    MAY_WAIT;
    REQUIRE(address_of(start) % PAGE == 0 && size % PAGE == 0 && msync(start, size, MS_ASYNC) == 0);
    if (!has_room_to_pin(size)) return CUDA_ERROR_OUT_OF_MEMORY;
    pin(address_of(start), size, flags, false);
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *start) {
    MAY_WAIT;
    unpin(address_of(start), false);
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *start, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
    MAY_WAIT;
    REQUIRE(size % GRANULARITY == 0 && (alignment & (alignment - 1)) == 0 && !hint && !flags);
    alignment = std::max(alignment, GRANULARITY);
    const CUdeviceptr room = map(0, size + alignment, -1), skip = alignment - room % alignment;
    munmap(pointer(room), skip);
    munmap(pointer(room + skip + size), alignment - skip);
    const Lock lock(memory.mutex);
    memory.reserved[room + skip] = {size};
    *start = room + skip;
    ++live[RESERVATIONS];
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr start, size_t size) {
    MAY_WAIT;
    const Lock lock(memory.mutex);
    REQUIRE(memory.reserved.count(start) && memory.reserved[start].size == size);
    REQUIRE(!memory.device.overlapping(start, size));
    munmap(pointer(start), size);
    memory.reserved.erase(start);
    --live[RESERVATIONS];
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *asked, unsigned long long flags) {
    MAY_WAIT;
    REQUIRE(size > 0 && size % GRANULARITY == 0 && !flags && !asked->win32HandleMetaData);
    REQUIRE(asked->type == CU_MEM_ALLOCATION_TYPE_PINNED);
    REQUIRE(is_on("gdrcopy") || !asked->allocFlags.gpuDirectRDMACapable);
    REQUIRE(asked->location.type == CU_MEM_LOCATION_TYPE_DEVICE);
    REQUIRE(asked->location.id == current_device());
    if (taken + size > (is_on("scarce") ? 80 * MIB : TOTAL_MEMORY)) return CUDA_ERROR_OUT_OF_MEMORY;
    const Handle physical = std::make_shared<Physical>(size);
    taken += physical->charged = size;
    physical->shareable = asked->requestedHandleTypes == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    physical->allows_rdma = asked->allocFlags.gpuDirectRDMACapable;
    *handle = memory.add(physical);
    count(&test_cuda_counters_t::created, size);
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    MAY_WAIT;
    const Lock lock(memory.mutex);
    Handle *const found = &memory.known(handle);
    memory.handles.erase(found);
    delete found;
    --live[HANDLES];
    return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *fd, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags) {
    MAY_WAIT;
    const Lock lock(memory.mutex);
    REQUIRE(memory.known(handle)->shareable);
    REQUIRE(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && !flags);
    *static_cast<int *>(fd) = fcntl(memory.known(handle)->fd, F_DUPFD_CLOEXEC, 0);
    return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *shared,
                                        CUmemAllocationHandleType type) {
    MAY_WAIT;
    const int fd = int(address_of(shared));
    struct stat file;
    REQUIRE(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && fstat(fd, &file) == 0);
    *handle = memory.add(std::make_shared<Physical>(fcntl(fd, F_DUPFD_CLOEXEC, 0), file.st_size));
    count(&test_cuda_counters_t::imported, file.st_size);
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr start, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
    MAY_WAIT;
    const Lock lock(memory.mutex);
    const Handle physical = memory.known(handle);
    REQUIRE(start % GRANULARITY == 0 && size == physical->size && !offset && !flags);
    REQUIRE(memory.reserved.holds(start, size) && !memory.device.overlapping(start, size));
    memory.device[map(start, size, physical->fd)] = {size, physical};
    ++live[MAPPINGS];
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr start, size_t size, const CUmemAccessDesc *access,
                        size_t count) {
    MAY_WAIT;
    REQUIRE(count == 1 && access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    REQUIRE(access->location.type == CU_MEM_LOCATION_TYPE_DEVICE);
    REQUIRE(access->location.id == current_device());
    const Lock lock(memory.mutex);
    REQUIRE(memory.device.count(start) && memory.device[start].size == size);
    Range &range = memory.device[start];
    if (!range.memory->charged && is_on("no-peer-access")) return CUDA_ERROR_INVALID_DEVICE;
    range.accessible = true;
    memory.protect(start, range);
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr start, size_t size) {
    MAY_WAIT;
    const Lock lock(memory.mutex);
    REQUIRE(memory.device.count(start) && memory.device[start].size == size);
    REQUIRE(!memory.device[start].allocated);
    memory.device.erase(map(start, size, -1));
    --live[MAPPINGS];
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *asked, void **answers,
                                CUdeviceptr address) {
    const Lock lock(memory.mutex);
    for (unsigned i = 0; i < count; ++i) {
        const auto *const found = memory.device.overlapping(address);
        const CUcontext owner = found ? found->second.context : nullptr;
        if (asked[i] == CU_POINTER_ATTRIBUTE_CONTEXT) {
            *static_cast<CUcontext *>(answers[i]) = owner;
            continue;
        }
        unsigned &answer = *static_cast<unsigned *>(answers[i]) = 0;
        if (asked[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) {
            answer = owner ? device_of(owner) : 0;
            continue;
        }
        if (asked[i] == CU_POINTER_ATTRIBUTE_IS_MANAGED) continue;
        REQUIRE(asked[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
        if (memory.device.overlapping(address)) answer = CU_MEMORYTYPE_DEVICE;
        if (memory.pinned.overlapping(address)) answer = CU_MEMORYTYPE_HOST;
    }
    return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr start, unsigned char value, size_t size, CUstream stream) {
    IN_CONTEXT;
    enqueue(stream, [=] {
        await_room();
        set_bytes(start, value, size);
    });
    return CUDA_SUCCESS;
}

void test_cuda::finish_memsets() {
    const auto late = (Lock(memory.mutex), std::exchange(memory.late_memsets, {}));
    for (const auto &memset : late) memset();
}

CUresult cuMemsetD8(CUdeviceptr start, unsigned char value, size_t size) {
    MAY_WAIT;
    {
        const Lock lock(memory.mutex);
        memory.late_memsets.push_back([=] { set_bytes(start, value, size); });
    }
    if (has_synchronous_memops()) finish_memsets();
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    return copy_later(__func__, to, Side::device, address_of(from), Side::pinned, size, stream);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    return copy_later(__func__, address_of(to), Side::pinned, from, Side::device, size, stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    return copy_later(__func__, to, Side::device, from, Side::device, size, stream);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    return copy_later(__func__, to, side_of(to, size), from, side_of(from, size), size, stream);
}

// For the tests' own use. It waits for no other stream, so it sees only what has really arrived.
CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) {
    MAY_WAIT;
    finish_memsets();
    copy(to, side_of(to, size), from, side_of(from, size), size);
    return CUDA_SUCCESS;
}
