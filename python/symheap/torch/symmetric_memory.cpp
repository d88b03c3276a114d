// PyTorch's SymmetricMemoryAllocator and SymmetricMemory, over blocks of symheap's heaps.
//
// The blocks come from symheap.tensor. Dropping one is local, and symheap
// frees it in a later allocation, once every PE has dropped it. So no destructor here communicates.

#include <c10/core/DeviceGuard.h>
#include <pybind11/stl.h>
#include <torch/csrc/distributed/c10d/symm_mem/SymmetricMemory.hpp>
#include <torch/csrc/utils/pybind.h>
#include <torch/version.h>

#include <map>
#include <mutex>
#include <set>
#include <symheap/stream.hpp>

#include "symmetric_memory_calls.hpp"
#include "symmetric_memory_signals.hpp"

#define TORCH_IS_AT_LEAST(minor) (TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= (minor))

namespace symheap::symmetric_memory {
namespace {

namespace base = c10d::symmetric_memory;

// A reference that any thread may copy or drop, with or without the GIL.
using Owner = std::shared_ptr<PyObject>;

Owner share(py::object object) {
    return {object.release().ptr(), [](PyObject *object) {
                if (!Py_IsInitialized()) return;
                py::gil_scoped_acquire gil;
                Py_DECREF(object);
            }};
}

// Calls a function of symmetric_memory.py. The caller holds the GIL.
template <class... Arguments>
py::object python(const char *function, const Arguments &...arguments) {
    return py::module_::import("symheap.torch.symmetric_memory").attr(function)(arguments...);
}

// The library keeps a routine's name for its reports, so the name is never freed.
const char *lasting(std::string name) {
    static std::mutex mutex;
    static auto &names = *new std::set<std::string>;
    const std::lock_guard lock(mutex);
    return names.insert(std::move(name)).first->c_str();
}

size_t pad_bytes_now() {
#if TORCH_IS_AT_LEAST(10)
    return base::get_signal_pad_size();
#else
    return 9216;  // PyTorch's fixed size.
#endif
}

CUstream_st *native(c10::Stream stream) {
#if TORCH_IS_AT_LEAST(11)
    return static_cast<CUstream_st *>(stream.native_handle());
#else
    py::gil_scoped_acquire gil;
    const py::object current = python("_stream", stream.device());
    return reinterpret_cast<CUstream_st *>(current.attr("cuda_stream").cast<uintptr_t>());
#endif
}

// One allocation: the tensor's bytes, and then its signals.
struct Block {
    Owner owner;
    char *data;
    size_t bytes;
    char *signals;
    Layout layout;
    c10::Device device;
    // Counts the job's allocations, from 1. It is the same on every PE.
    uint64_t number;
};

class Handle : public base::SymmetricMemory {
public:
    Handle(Block block, size_t offset, std::string group, std::vector<int> pes, int rank,
           bool has_pad)
        : block_(std::move(block)),
          offset_(offset),
          group_(std::move(group)),
          signals_(block_.signals, block_.layout, pes, rank, has_pad) {
        call("symm_mem.rendezvous", [&] {
            for (const int pe : pes) {
                buffers_.push_back(shmem_ptr(block_.data, pe));
                pads_.push_back(shmem_ptr(block_.signals, pe));
            }
        });
        for (int peer = 0; peer < signals_.size(); peer++) {
            put_names_.push_back(lasting(c10::str("symm_mem.put_signal(dst_rank=", peer, ")")));
            wait_names_.push_back(lasting(c10::str("symm_mem.wait_signal(src_rank=", peer, ")")));
        }
        buffers_on_device_ = on_device(buffers_);
        pads_on_device_ = on_device(pads_);
        pes_on_device_ = on_device(pes);
    }

    std::vector<void *> get_buffer_ptrs() override { return buffers_; }
    void **get_buffer_ptrs_dev() override { return (void **)buffers_on_device_.data_ptr(); }
    size_t get_buffer_size() override { return block_.bytes; }
    size_t get_offset() override { return offset_; }

    std::vector<void *> get_signal_pad_ptrs() override {
        check_pad();
        return pads_;
    }

    void **get_signal_pad_ptrs_dev() override {
        check_pad();
        return (void **)pads_on_device_.data_ptr();
    }

    bool has_multicast_support() override { return false; }
    void *get_multicast_ptr() override { return nullptr; }

    int get_rank() override { return signals_.rank(); }
    int get_world_size() override { return signals_.size(); }
    c10::Device get_device() override { return block_.device; }
    const std::vector<int> &get_rank_to_global_rank() override { return signals_.pes(); }
    int *get_rank_to_global_rank_dev() override { return (int *)pes_on_device_.data_ptr(); }
    bool world_within_direct_access() override { return !std::ranges::count(buffers_, nullptr); }

    // These two override only in the versions that have them as virtual functions.
    size_t get_signal_pad_size() { return block_.layout.pad_bytes; }
    std::string get_group_name() { return group_; }

    void barrier(int channel, size_t timeout_ms) override {
        run("symm_mem.barrier", channel, timeout_ms, "not every rank of the group has called it",
            [&](const auto &calls) { signals_.barrier(calls, channel); });
    }

    void put_signal(int target, int channel, size_t timeout_ms) override {
        check_rank("symm_mem.put_signal", target);
        run(put_names_[target], channel, timeout_ms,
            "that rank has not taken the last signal with wait_signal",
            [&](const auto &calls) { signals_.put_signal(calls, target, channel); });
    }

    void wait_signal(int source, int channel, size_t timeout_ms) override {
        check_rank("symm_mem.wait_signal", source);
        run(wait_names_[source], channel, timeout_ms, "that rank has not called put_signal",
            [&](const auto &calls) { signals_.wait_signal(calls, source, channel); });
    }

private:
    template <class T>
    at::Tensor on_device(std::vector<T> &items) const {
        const auto bytes = int64_t(items.size() * sizeof(T));
        return at::from_blob(items.data(), {bytes}, at::kByte)
            .to(block_.device, at::kByte, /*non_blocking=*/false, /*copy=*/true);
    }

    std::string in(const char *routine) const {
        return c10::str("symheap: PE ", signals_.pes()[signals_.rank()], ": ", routine, ": ");
    }

    void check_rank(const char *routine, int rank) const {
        TORCH_CHECK(rank >= 0 && rank < signals_.size(), in(routine), "rank ", rank,
                    " is out of range; use a rank from 0 to ", signals_.size() - 1);
    }

    // PyTorch takes every pad to have the latest size.
    void check_pad() const {
        TORCH_CHECK(pad_bytes_now() <= block_.layout.pad_bytes, in("symm_mem.get_signal_pad"),
                    "this tensor's pad has ", block_.layout.pad_bytes, " bytes, not ",
                    pad_bytes_now(), "; call set_signal_pad_size before the first allocation");
    }

    // Queues `step` on a CUDA tensor's current stream, or else does it now.
    template <class Step>
    void run(const char *routine, int channel, size_t timeout_ms, const char *lack, Step step) {
        TORCH_CHECK(channel >= 0 && channel < signals_.channels(), in(routine), "channel ", channel,
                    " is out of range; use one below ", signals_.channels(),
                    ", or call set_signal_pad_size before the first allocation");
        const c10::DeviceGuard guard(block_.device);
        const bool is_cuda = block_.device.is_cuda();
        if (is_cuda) {
            const auto stream = c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(block_.device);
            if (!timeout_ms) {
                CUstream_st *const queue = native(stream);
                return call(routine, [&] { step(symheap::on(queue)); });
            }
            // A queued wait has no timeout, so the host makes the call after the stream's work.
            call(routine, [&] { stream.synchronize(); });
        }
        try {
            call(routine, [&] {
                step(HostCalls(timeout_ms));
                // The host's adds to GPU memory must land before the stream's next call.
                if (is_cuda) shmem_quiet();
            });
        } catch (const TimedOut &) {
            TORCH_CHECK(false, in(routine), "timed out after ", timeout_ms, " ms on channel ",
                        channel, ", since ", lack);
        }
    }

    const Block block_;
    const size_t offset_;
    const std::string group_;
    Signals signals_;
    // By rank. A pointer is null if the rank is on another node.
    std::vector<void *> buffers_, pads_;
    std::vector<const char *> put_names_, wait_names_;
    at::Tensor buffers_on_device_, pads_on_device_, pes_on_device_;
};

// Where a PE learns which tensor another has brought to a rendezvous.
struct Mailbox {
    struct Tensor {
        uint64_t number, offset, bytes;
        // Whether another group's signals lie in this PE's pad.
        bool is_pad_taken;

        bool matches(const Tensor &other) const {
            return number == other.number && offset == other.offset && bytes == other.bytes;
        }
        std::string text() const {
            return c10::str("allocation ", number, " (", bytes, " bytes, offset ", offset, ")");
        }
    };
    uint64_t sent, received;
    // A PE can be one rendezvous ahead of another, so they use these in turn.
    Tensor tensors[2];
};

// One for each PE. The first allocation makes them, since a rendezvous may involve only some PEs.
Mailbox *mailboxes;

void make_mailboxes() {
    call("symm_mem.empty", [] {
        mailboxes = static_cast<Mailbox *>(shmem_calloc(shmem_n_pes(), sizeof(Mailbox)));
    });
    TORCH_CHECK(mailboxes, "symheap: symm_mem.empty: the host heap is full; free some of it");
}

// Waits until all of `pes` have called it with the same tensor. Returns whether every pad is free.
bool meet(const std::vector<int> &pes, const Mailbox::Tensor &mine) {
    bool is_pad_free = true;
    call("symm_mem.rendezvous", [&] {
        const int me = shmem_my_pe();
        for (const int pe : pes) {
            Mailbox::Tensor *const place = &mailboxes[me].tensors[++mailboxes[pe].sent % 2];
            shmem_putmem_signal(place, &mine, sizeof mine, &mailboxes[me].received, 1,
                                SHMEM_SIGNAL_ADD, pe);
        }
        for (const int pe : pes) {
            shmem_signal_wait_until(&mailboxes[pe].received, SHMEM_CMP_GE, mailboxes[pe].sent);
        }
        for (const int pe : pes) {
            const Mailbox::Tensor &theirs = mailboxes[pe].tensors[mailboxes[pe].sent % 2];
            TORCH_CHECK(theirs.matches(mine), "symheap: PE ", me, ": symm_mem.rendezvous: it passed ",
                        mine.text(), ", and PE ", pe, " passed ", theirs.text(),
                        "; every rank must pass its tensor from the same call of symm_mem.empty, "
                        "and give that the same size");
            is_pad_free &= !theirs.is_pad_taken;
        }
    });
    return is_pad_free;
}

class Allocator : public base::SymmetricMemoryAllocator {
public:
    explicit Allocator(c10::DeviceType type) : type_(type) {}

    void *alloc(size_t bytes, int index, const std::optional<std::string> &group) override {
        static uint64_t count = 0;
        py::gil_scoped_acquire gil;
        const Layout layout{pad_bytes_now(), python("_start").cast<size_t>()};
        TORCH_CHECK(bytes < size_t(1) << 62, "symheap: symm_mem.empty: ", int64_t(bytes),
                    " bytes is not a possible size; check the shape");
        // The pad starts a cache line of its own.
        const size_t signals_at = (bytes + 127) / 128 * 128;
        const py::object memory = py::module_::import("symheap").attr("tensor")(
            signals_at + layout.bytes(), "uint8", py::arg("device") = c10::Device(type_, index));
        const auto tensor = memory.cast<at::Tensor>();
        char *const data = static_cast<char *>(tensor.data_ptr());
        char *const signals = data + signals_at;
        Block block{share(memory), data, bytes, signals, layout, tensor.device(), ++count};
        // No peer signals before a rendezvous, which waits for this PE.
        call("symm_mem.empty", [&] {
            const std::vector<char> zeros(layout.bytes());
            shmem_putmem(signals, zeros.data(), zeros.size(), shmem_my_pe());
            shmem_quiet();
        });
        const std::lock_guard lock(mutex_);
        allocations_.emplace(data, Allocation{std::move(block), group, {}, {}});
        return data;
    }

    void free(void *address) override {
        // Dropping a block takes the GIL, so that comes after the lock is released.
        decltype(allocations_)::node_type dropped;
        const std::lock_guard lock(mutex_);
        dropped = allocations_.extract(static_cast<char *>(address));
    }

    c10::intrusive_ptr<base::SymmetricMemory> rendezvous(
        void *address, const std::optional<std::string> &name) override {
        Allocation &allocation = holding(address, "symm_mem.rendezvous");
        const Block &block = allocation.block;
        const size_t offset = static_cast<char *>(address) - block.data;
        const auto &group = name ? name : allocation.group;
        TORCH_CHECK(group, "symheap: symm_mem.rendezvous: no group is given; pass one");
        py::gil_scoped_acquire gil;
        using Members = std::pair<std::vector<int>, int>;
        const auto [pes, rank] = python("_members", *group).cast<Members>();
        const std::tuple key(*group, pes, offset);
        const auto found = allocation.handles.find(key);
        if (found != allocation.handles.end()) return found->second;
        const bool is_pad_taken = allocation.pad_group.value_or(pes) != pes;
        const bool has_pad = meet(pes, {block.number, offset, block.bytes, is_pad_taken});
        if (has_pad) allocation.pad_group = pes;
        auto handle = c10::make_intrusive<Handle>(block, offset, *group, pes, rank, has_pad);
        return allocation.handles.try_emplace(key, handle).first->second;
    }

    size_t get_alloc_size(void *address) override {
        return holding(address, "get_alloc_size").block.bytes;
    }

    // This overrides only in the versions that have it.
    bool has_allocation(void *address) { return find(address); }
    bool has_multicast_support(int) override { return false; }
    c10::DeviceType supported_device_type() override { return type_; }
    std::string name() override { return "SYMHEAP"; }

private:
    struct Allocation {
        Block block;
        std::optional<std::string> group;
        // The GIL guards the rest. These are the PEs of the group whose signals lie in the pad.
        std::optional<std::vector<int>> pad_group;
        // By a group's name, which a later init_process_group reuses, its PEs, and an offset. A
        // memory pool may make several tensors of one allocation.
        std::map<std::tuple<std::string, std::vector<int>, size_t>, c10::intrusive_ptr<Handle>>
            handles;
    };

    // The result lasts as long as the tensor at `address`.
    Allocation *find(void *address) {
        const std::lock_guard lock(mutex_);
        auto after = allocations_.upper_bound(static_cast<char *>(address));
        if (after == allocations_.begin()) return nullptr;
        auto &[data, allocation] = *--after;
        return address == data || address < data + allocation.block.bytes ? &allocation : nullptr;
    }

    Allocation &holding(void *address, const char *routine) {
        Allocation *const allocation = find(address);
        TORCH_CHECK(allocation, "symheap: ", routine,
                    ": the tensor is not symmetric memory; allocate it with symm_mem.empty");
        return *allocation;
    }

    const c10::DeviceType type_;
    // Never held while taking the GIL.
    std::mutex mutex_;
    std::map<char *, Allocation> allocations_;
};

}  // namespace

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
    // A name selects the allocator of one type of device. The CPU has no other to choose.
    module.def("register", [] {
        base::register_availability("SYMHEAP", c10::make_intrusive<Allocator>(c10::kCUDA));
        base::register_allocator(c10::kCPU, c10::make_intrusive<Allocator>(c10::kCPU));
    });
    module.def("make_mailboxes", make_mailboxes);
    module.def("owned_by", [](const at::Tensor &view, py::object owner) {
        return at::for_blob(view.data_ptr(), view.sizes())
            .deleter([owner = share(std::move(owner))](void *) {})
            .options(view.options())
            .target_device(view.device())
            .make_tensor();
    });
}

}  // namespace symheap::symmetric_memory
