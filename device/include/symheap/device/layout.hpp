// The memory that kernels share with the library. Generated from the Rust definitions by
// `SYMHEAP_REGENERATE=1 cargo test -p symheap-device --test layout_header`; do not edit.

#pragma once

#include <stddef.h>
#include <stdint.h>

namespace symheap {
namespace detail {

// Rings on one platform. Blocks spread over them, so that one busy block delays few others.
constexpr static const size_t RING_COUNT = 8;

// Slots in one ring.
constexpr static const size_t RING_SLOTS = 512;

// Words of payload in a slot.
constexpr static const size_t PAYLOAD_WORDS = 4;

// Bytes in a slot's bounce buffer.
constexpr static const size_t BOUNCE_BYTES = 512;

// Cells on one platform.
constexpr static const size_t CELL_COUNT = 128;

// Bytes in one cell.
constexpr static const size_t CELL_BYTES = 4096;

// Headers and library must agree on this. Raise it with any change to the generated header.
constexpr static const uint32_t ABI_VERSION = 1;

// Spaces that a kernel can address.
constexpr static const size_t SPACE_COUNT = 4;

// Bytes at the start of the system space that belong to kernels. They start as zeros.
constexpr static const size_t KERNEL_SYSTEM_BYTES = 4096;

// What a descriptor asks for.
enum class Op : uint8_t {
  Put = 1,
  Get = 2,
  // An atomic whose old value nobody wants. A signal is one of these.
  Atomic = 3,
  FetchAtomic = 4,
  // Rings only: orders what follows after what came before.
  Fence = 5,
  // Rings only: a kernel was given bad input, and the payload says what.
  Fault = 6,
  // Wire only: asks for the key of the segment at `offset`, to use RMA on it.
  Locate = 7,
  // Wire only: the answer to the request that `offset` numbers.
  Reply = 8,
};

// An atomic memory operation on a word of 4 or 8 bytes.
enum class Amo : uint8_t {
  Load = 0,
  Swap = 1,
  CompareSwap = 2,
  Add = 3,
  And = 4,
  Or = 5,
  Xor = 6,
};

// Where the kernel's side of a transfer is. The proxy cannot read a kernel's own memory.
enum class Local : uint8_t {
  // A put's bytes are the payload. Also for entries that have no local side.
  Inline = 0,
  // A put's bytes are in the slot's bounce buffer.
  Bounce = 1,
  // Either direction: space `local_index` of this PE, at offset `payload[0]`.
  Space = 2,
  // A get or a fetching atomic delivers to cell `local_index`, which the kernel holds.
  Cell = 3,
};

// The call that a kernel made.
enum class Routine : uint8_t {
  Put,
  PutNbi,
  Get,
  GetNbi,
  P,
  G,
  PutSignal,
  PutSignalNbi,
  AtomicFetchAdd,
  AtomicCompareSwap,
  WaitUntil,
  SignalWaitUntil,
};

// What was wrong with the call.
enum class Fault : uint8_t {
  // Values: the PE, sign-extended.
  NoSuchPe,
  // Values: the address and the length of a range that no space holds.
  Range,
  // Values: the address and the width of the word.
  Misaligned,
  // Values: the number of elements and the size of one.
  Overflow,
  // Values: the comparison.
  Comparison,
  // Values: the signal operation.
  SignalOp,
};

// Names a space on every PE. The low byte is its index and the high byte its generation, so
// that a late descriptor for a destroyed space cannot land in the next one at that index.
using SpaceId = uint16_t;

// An operation and the symmetric bytes that it acts on. Every bit pattern is a valid value,
// because descriptors come from kernels and from the network; readers check the fields.
struct Descriptor {
  // An `Op`.
  uint8_t op;
  // An `Amo`, for the two atomic operations.
  uint8_t amo;
  SpaceId space;
  // Bytes to move, or the width of an atomic's word.
  uint32_t len;
  uint64_t offset;
};

// One request from a kernel. An atomic's operand is `payload[0]`, its comparand `payload[1]`.
struct Entry {
  Descriptor descriptor;
  uint32_t pe;
  // A `Local`.
  uint16_t local;
  uint16_t local_index;
  uint64_t payload[PAYLOAD_WORDS];
};

// One cache line, written by kernels. Ticket `t` uses slot `t % RING_SLOTS`.
struct Slot {
  // `t + 1` once the entry of ticket `t` is whole. Stored last, with release.
  uint64_t stamp;
  Entry entry;
};

// One ring. The padding gives each side's words cache lines of their own.
struct Ring {
  // By the proxy: tickets below this are issued in order, and their slots are free.
  uint64_t consumed;
  // By the proxy: tickets below this have taken effect, and their results are delivered.
  uint64_t completed;
  uint64_t proxy_padding[14];
  // By kernels: the stamp of some recent entry. Writers race, so only a change means anything.
  uint64_t recent;
  uint64_t kernel_padding[15];
  Slot slots[RING_SLOTS];
  uint8_t bounce[RING_SLOTS][BOUNCE_BYTES];
};

// All that one platform's kernels share with the proxy. Allocate it zeroed and page-aligned.
struct Rings {
  Ring rings[RING_COUNT];
  // Written by the proxy, and read by the kernel that holds the cell once its ticket completes.
  uint8_t cells[CELL_COUNT][CELL_BYTES];
};

// The kernels' own end of one ring, on a cache line of its own.
struct Producer {
  // The next ticket to hand out.
  uint64_t tickets;
  // A value that the ring's `consumed` has had. Reading the real one may cross a bus.
  uint64_t consumed;
  // Likewise for `completed`.
  uint64_t completed;
  uint64_t padding[13];
};

// The words that only kernels write, so they can be in a GPU's memory. They start as zeros.
struct KernelWords {
  Producer producers[RING_COUNT];
  // 1 while a kernel holds the cell of the same index.
  uint32_t cell_locks[CELL_COUNT];
  // Operations by the direct route while `State::counting` was set.
  uint64_t direct;
};

// A space as kernels see it. An unused one has size zero.
struct Space {
  // Where this PE's own copy is.
  uint64_t base;
  // Bytes that are valid now. It may change while kernels run.
  uint64_t size;
  // Neighbour `i`'s copy is at `window + i * stride`. Zero if neighbours are not mapped.
  uint64_t window;
  uint64_t stride;
  SpaceId id;
  // Whether a kernel's read-modify-write here is atomic against the CPU's.
  bool native_atomics;
};

// One platform's view of the PE. It is never freed, because kernels keep its address.
struct State {
  // 1 from attach to finalize. Nothing else here is valid while it is 0.
  uint32_t attached;
  // 1 if direct operations are counted. It may change while kernels run.
  uint32_t counting;
  uint32_t me;
  uint32_t npes;
  Rings *rings;
  KernelWords *words;
  // By PE: its index on this node, or -1.
  const int32_t *neighbours;
  Space spaces[SPACE_COUNT];
  Space system;
};

}  // namespace detail
}  // namespace symheap
