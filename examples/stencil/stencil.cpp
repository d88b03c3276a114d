// Heat spreading through a periodic 3-D box, with kernels that exchange their own halos.
//
// Each PE holds a slab of planes with a halo plane on either side. A step is one kernel: a block
// for each face of the slab waits for its halo, computes the plane beside it, and puts that plane
// in the neighbour's halo with a signal. Other blocks compute the interior meanwhile. The host
// only launches, and at the end checks the result against a serial run.
#include <cmath>
#include <cstdio>
#include <vector>

#include "../common.hpp"

constexpr int SIDE = 64;
constexpr int PLANE = SIDE * SIDE;
constexpr int DEPTH = 16;  // Planes on each PE. Its halos are planes 0 and DEPTH + 1.
constexpr int STEPS = 200;
constexpr double RATE = 0.125;
constexpr double TOLERANCE = 1e-12;  // A GPU may fuse a multiply and an add.

constexpr unsigned FACES = 2;
constexpr unsigned INTERIOR_BLOCKS = launch::THREADS == 1 ? 1 : DEPTH - FACES;

ANYWHERE inline double advance(const double *below, const double *plane, const double *above,
                               int cell) {
    const int x = cell % SIDE, row = cell - x;
    const double around = plane[row + (x + 1) % SIDE] + plane[row + (x + SIDE - 1) % SIDE] +
                          plane[(cell + SIDE) % PLANE] + plane[(cell + PLANE - SIDE) % PLANE] +
                          below[cell] + above[cell];
    return plane[cell] + RATE * (around - 6 * plane[cell]);
}

// The symmetric data, in the kernels' heap. Steps alternate between two of everything.
struct Slab {
    double heat[2][DEPTH + 2][PLANE];
    // For each face: the step whose halo has arrived.
    uint64_t arrived[2][FACES];
};

struct Step {
    Slab *slab;
    unsigned step;

    SYMHEAP_DEVICE void compute(const launch::Item &item, int z) const {
        const auto &now = slab->heat[step % 2];
        double *next = slab->heat[(step + 1) % 2][z];
        for (int cell = item.thread; cell < PLANE; cell += item.threads) {
            next[cell] = advance(now[z - 1], now[z], now[z + 1], cell);
        }
    }

    SYMHEAP_DEVICE void operator()(const launch::Item &item) const {
        if (item.block >= FACES) {
            for (int z = 2 + item.block - FACES; z < DEPTH; z += INTERIOR_BLOCKS) compute(item, z);
            return;
        }
        const unsigned face = item.block;
        const int pes = symheap::n_pes();
        const int neighbour = (symheap::my_pe() + (face == 0 ? pes - 1 : 1)) % pes;
        const int z = face == 0 ? 1 : DEPTH;
        const int its_halo = face == 0 ? DEPTH + 1 : 0;
        const unsigned next = (step + 1) % 2;

        // The same signal says that the neighbour has read the halo that we are about to replace,
        // and so has received the plane that we are about to overwrite. No quiet is needed.
        symheap::signal_wait_until(&slab->arrived[step % 2][face], SHMEM_CMP_EQ, step,
                                   item.group());
        compute(item, z);
        symheap::put_signal_nbi(slab->heat[next][its_halo], slab->heat[next][z], PLANE,
                                &slab->arrived[next][1 - face], step + 1, SHMEM_SIGNAL_SET,
                                neighbour, item.group());
    }
};

// Uneven in every direction, so that a halo that is late or misplaced changes the result.
static void fill(double *plane, int z, int planes) {
    z = (z + planes) % planes;
    for (int cell = 0; cell < PLANE; ++cell) {
        plane[cell] = std::sin(0.1 * (cell % SIDE) + 0.2 * (cell / SIDE)) + std::cos(0.15 * z) +
                      (cell * 31 + z * 17) % 13 / 13.0;
    }
}

static std::vector<double> run_serially(int planes) {
    std::vector<double> now(size_t(planes) * PLANE), next(now.size());
    const auto plane = [&](int z) { return &now[size_t((z + planes) % planes) * PLANE]; };
    for (int z = 0; z < planes; ++z) fill(plane(z), z, planes);
    for (int step = 0; step < STEPS; ++step, now.swap(next)) {
        for (int z = 0; z < planes; ++z) {
            const double *below = plane(z - 1), *here = plane(z), *above = plane(z + 1);
            double *result = &next[size_t(z) * PLANE];
            for (int cell = 0; cell < PLANE; ++cell)
                result[cell] = advance(below, here, above, cell);
        }
    }
    return now;
}

// Collects every PE's result, prints the outcome, and returns whether it is right.
static bool report(const Slab *slab, const Cost &cost) {
    const int pes = shmem_n_pes();
    const std::vector<double> expected = run_serially(pes * DEPTH);
    std::vector<double> heat(DEPTH * PLANE);
    double error = 0;
    for (int pe = 0; pe < pes; ++pe) {
        shmem_double_get(heat.data(), slab->heat[STEPS % 2][1], heat.size(), pe);
        for (size_t i = 0; i < heat.size(); ++i) {
            const double difference = std::fabs(heat[i] - expected[pe * heat.size() + i]);
            if (difference > error || std::isnan(difference)) error = difference;
        }
    }
    const bool right = error <= TOLERANCE;
    std::printf("stencil: %d x %d x %d cells, %d steps, %d PEs, kernels on %s\n", SIDE, SIDE,
                pes * DEPTH, STEPS, pes, launch::PLATFORM);
    cost.print("step", STEPS);
    std::printf("largest error against a serial run: %.1e, %s\n", error,
                right ? "verified" : "WRONG");
    return right;
}

int main() {
    shmem_init();
    launch::Device device;
    const int me = shmem_my_pe();
    Slab *slab = allocate_for_kernels<Slab>();
    std::vector<double> plane(PLANE);
    for (int z = 0; z < DEPTH + 2; ++z) {
        fill(plane.data(), me * DEPTH + z - 1, shmem_n_pes() * DEPTH);
        shmem_double_put(slab->heat[0][z], plane.data(), PLANE, me);
    }

    const Cost cost = cost_of([&] {
        for (unsigned step = 0; step < STEPS; ++step) {
            device.run(FACES + INTERIOR_BLOCKS, launch::THREADS, Step{slab, step});
        }
    });

    const bool right = me != 0 || report(slab, cost);
    shmem_free(slab);
    shmem_finalize();
    return right ? 0 : 1;
}
