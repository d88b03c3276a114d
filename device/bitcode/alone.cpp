// With calls.cpp this is libsymheap_device.so, in which each host thread is a block of one.
// Triton's interpreter calls it.
#include "block.hpp"

namespace symheap::detail {
inline namespace on_host {

unsigned thread_rank() { return 0; }
unsigned thread_count() { return 1; }
unsigned own_block() { return block_index(); }
void sync_threads() {}
unsigned count_votes(bool vote) { return vote; }
uint64_t from_first_lane(uint64_t value) { return value; }

}  // namespace on_host
}  // namespace symheap::detail
