// How NVSHMEM's programs describe a tile: an address, and a size and a stride for each dimension.
#pragma once

#include <cuda/std/tuple>
#include <cuda/std/type_traits>

#include "types.hpp"

// A size or a stride that is known when compiling.
template <int constant>
struct ConstInt : cuda::std::integral_constant<int, constant> {};

namespace nvshmemx {

template <class... Sizes>
using shape = cuda::std::tuple<Sizes...>;

template <class... Steps>
using stride = cuda::std::tuple<Steps...>;

template <class... Sizes>
__host__ __device__ constexpr shape<Sizes...> make_shape(Sizes... sizes) {
    return shape<Sizes...>(sizes...);
}

template <class... Steps>
__host__ __device__ constexpr stride<Steps...> make_stride(Steps... steps) {
    return stride<Steps...>(steps...);
}

template <class Shape, class Stride>
class Layout {
public:
    __host__ __device__ constexpr Layout(Shape sizes = {}, Stride steps = {})
        : sizes_(sizes), steps_(steps) {}
    __host__ __device__ constexpr Shape shape() const { return sizes_; }
    __host__ __device__ constexpr Stride stride() const { return steps_; }

private:
    Shape sizes_;
    Stride steps_;
};

template <class Shape, class Stride>
__host__ __device__ constexpr Layout<Shape, Stride> make_layout(Shape sizes, Stride steps) {
    return {sizes, steps};
}

// Programs set and read the two fields by these names.
template <class T, class Arrangement>
struct Tensor {
    using value_type = T;
    using layout_type = Arrangement;

    T *_data;
    Arrangement _layout;

    __host__ __device__ constexpr Tensor(T *start, Arrangement how) : _data(start), _layout(how) {}
    __host__ __device__ constexpr Tensor(Arrangement how) : Tensor(nullptr, how) {}
    __host__ __device__ constexpr T *data() const { return _data; }
    __host__ __device__ constexpr Arrangement layout() const { return _layout; }
    __host__ __device__ constexpr auto shape() const { return _layout.shape(); }
    __host__ __device__ constexpr auto stride() const { return _layout.stride(); }
};

enum tile_coll_algo_t : int {
    NVLS_ONE_SHOT_PUSH_NBI,
    NVLS_ONE_SHOT_PULL_NBI,
    NVLS_TWO_SHOT_PUSH_NBI,
    NVLS_TWO_SHOT_PULL_NBI
};

enum tile_algo_t : int { PEER_PUSH_NBI, REMOTE_PUSH_NBI, PEER_PULL_NBI = 0, REMOTE_PULL_NBI };

}  // namespace nvshmemx
