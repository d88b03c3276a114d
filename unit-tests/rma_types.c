/* Every typed, sized and `mem` form of put, get, put-with-signal, p and g, to every PE. */
#include <string.h>

#include "harness.h"
#include "types.h"

enum { ELEMENTS = 5, WIDEST = 16, ROW = (ELEMENTS + 1) * WIDEST };
enum form { PUT, PUT_NBI, PUT_SIGNAL, PUT_SIGNAL_NBI, GET, GET_NBI };

/* Moves ELEMENTS elements by one form of one family. */
typedef void family(enum form form, void *to, const void *from, uint64_t *signal, int pe);

#define FAMILY(name, put, get)                                                                     \
    static void name(enum form form, void *to, const void *from, uint64_t *signal, int pe) {       \
        if (form == PUT) put(to, from, ELEMENTS, pe);                                              \
        if (form == PUT_NBI) put##_nbi(to, from, ELEMENTS, pe);                                    \
        if (form == PUT_SIGNAL) put##_signal(to, from, ELEMENTS, signal, 1, SHMEM_SIGNAL_ADD, pe); \
        if (form == PUT_SIGNAL_NBI)                                                                \
            put##_signal_nbi(to, from, ELEMENTS, signal, 1, SHMEM_SIGNAL_ADD, pe);                 \
        if (form == GET) get(to, from, ELEMENTS, pe);                                              \
        if (form == GET_NBI) get##_nbi(to, from, ELEMENTS, pe);                                    \
    }
#define TYPED(name, T) FAMILY(move_##name, shmem_##name##_put, shmem_##name##_get)
#define SIZED(bits) FAMILY(move_##bits, shmem_put##bits, shmem_get##bits)
RMA_TYPES(TYPED)
RMA_SIZES(SIZED)
FAMILY(move_mem, shmem_putmem, shmem_getmem)

/* Each PE has a row on every PE. The rest of a row must stay zero. */
static unsigned char (*rows)[ROW];
static uint64_t *arrivals;

static void check_row(const char *name, enum form form, const unsigned char *row, size_t size,
                      int writer) {
    unsigned char expected[ROW] = {0};
    fill(expected, size, writer);
    if (memcmp(row, expected, ROW) != 0) FAIL("form %d of %s moved the wrong bytes", form, name);
}

static void check_family(const char *name, family *move, size_t width) {
    size_t size = ELEMENTS * width;
    _Alignas(WIDEST) unsigned char source[ROW];
    fill(source, ROW, me);

    for (enum form form = PUT; form <= PUT_SIGNAL_NBI; form++) {
        bool signals = form >= PUT_SIGNAL;
        shmem_barrier_all();
        memset(rows, 0, npes * ROW);
        *arrivals = 0;
        shmem_barrier_all();
        shmemx_stats_t before = stats();
        for (int pe = 0; pe < npes; pe++) move(form, rows[me], source, arrivals, pe);
        if (signals)
            shmem_signal_wait_until(arrivals, SHMEM_CMP_EQ, npes);
        else
            shmem_barrier_all();
        CHECK_ROUTE(before, EVERY_PE, signals ? 2 : 1);
        for (int pe = 0; pe < npes; pe++) check_row(name, form, rows[pe], size, pe);
    }

    shmem_barrier_all();
    fill(rows[0], ROW, me);
    shmem_barrier_all();
    for (enum form form = GET; form <= GET_NBI; form++) {
        for (int pe = 0; pe < npes; pe++) {
            _Alignas(WIDEST) unsigned char fetched[ROW] = {0};
            shmemx_stats_t before = stats();
            move(form, fetched, rows[0], NULL, pe);
            if (form == GET_NBI) shmem_quiet();
            check_row(name, form, fetched, size, pe);
            CHECK_ROUTE(before, pe, 1);
        }
    }
}

static void blocks_of_every_type(void) {
#define CHECK_TYPED(name, T) check_family(#name, move_##name, sizeof(T));
#define CHECK_SIZED(bits) check_family(#bits, move_##bits, bits / 8);
    RMA_TYPES(CHECK_TYPED)
    RMA_SIZES(CHECK_SIZED)
    check_family("mem", move_mem, 1);
}

/* A third of a large number uses every byte of an integer and every bit of a mantissa. */
#define VALUE(T, pe) ((T)((T)(INT64_C(-0x1122334455667738) - 9 * (pe)) / (T)3))

#define ELEMENT(name, T)                                           \
    static void element_##name(void) {                             \
        T *cells = symmetric(3 * sizeof(T));                       \
        shmemx_stats_t before = stats();                           \
        shmem_##name##_p(&cells[1], VALUE(T, me), right);          \
        shmem_barrier_all();                                       \
        CHECK(cells[1] == VALUE(T, left));                         \
        CHECK(all_equal(&cells[0], sizeof(T), 0));                 \
        CHECK(all_equal(&cells[2], sizeof(T), 0));                 \
        CHECK(shmem_##name##_g(&cells[1], right) == VALUE(T, me)); \
        CHECK_ROUTE(before, right, 2);                             \
        shmem_free(cells);                                         \
    }
RMA_TYPES(ELEMENT)

int main(void) {
    start();
    rows = symmetric(npes * ROW);
    arrivals = symmetric(sizeof *arrivals);
    RUN(blocks_of_every_type);
#define RUN_ELEMENT(name, T) RUN(element_##name);
    RMA_TYPES(RUN_ELEMENT)
    return finish();
}
