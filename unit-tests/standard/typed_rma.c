/* Each put writes its own row on the next PE, and each get reads one back. */
#include "typed.h"

enum { PUT, PUT_NBI, PUT_SIGNAL, PUT_SIGNAL_NBI, IPUT, IBPUT, PUTS };
enum { GET, GET_NBI, IGET, IBGET, GETS };
enum { LENGTH = 8, WIDEST = 16 };

/* For each element of a row, the element that the calls below copy there; a dot is untouched. */
static const char *const put_pictures[PUTS] = {"01234...", "01234...", "01234...",
                                               "01234...", "0..2..4.", "01..34.."};
static const char *const get_pictures[GETS] = {"0123....", "0123....", "0..2..4.", "01..34.."};

static void check_rows(const char *family, const void *rows, const char *const *pictures, int count,
                       size_t width, int writer) {
    unsigned char source[LENGTH * WIDEST];
    fill(source, sizeof source, writer);
    for (int at = 0; at < count * LENGTH; at++) {
        const char *found = (const char *)rows + at * width;
        char from = pictures[at / LENGTH][at % LENGTH];
        if (from == '.' ? !all_equal(found, width, 0)
                        : memcmp(found, source + (from - '0') * width, width) != 0)
            FAIL("%s: element %d of row %d is wrong", family, at % LENGTH, at / LENGTH);
    }
}

/* VIA(name, stem, suffix, arguments...) calls a routine. Strided rows are checked if `strided`. */
#define FAMILY(name, T, VIA, STRIDED_VIA, strided)                                               \
    static void blocks_##name(void) {                                                            \
        uint64_t *signals = (uint64_t *)scratch();                                               \
        T(*rows)[LENGTH] = (T(*)[LENGTH])(signals + 2), own[LENGTH], got[GETS][LENGTH];          \
        const T *source = own, *first = rows[PUT];                                               \
        fill(own, sizeof own, me);                                                               \
        memset(got, 0, sizeof got);                                                              \
        shmemx_stats_t before = stats();                                                         \
        VIA(name, put, , rows[PUT], source, 5, to);                                              \
        VIA(name, put, _nbi, rows[PUT_NBI], source, 5, to);                                      \
        VIA(name, put, _signal, rows[PUT_SIGNAL], source, 5, signals, 7, SHMEM_SIGNAL_SET, to);  \
        VIA(name, put, _signal_nbi, rows[PUT_SIGNAL_NBI], source, 5, signals + 1, 9,             \
            SHMEM_SIGNAL_ADD, to);                                                               \
        STRIDED_VIA(name, iput, , rows[IPUT], source, 3, 2, 3, to);                              \
        STRIDED_VIA(name, ibput, , rows[IBPUT], source, 4, 3, 2, 2, to);                         \
        quiet();                                                                                 \
        VIA(name, get, , got[GET], first, 4, to);                                                \
        STRIDED_VIA(name, iget, , got[IGET], first, 3, 2, 3, to);                                \
        STRIDED_VIA(name, ibget, , got[IBGET], first, 4, 3, 2, 2, to);                           \
        VIA(name, get, _nbi, got[GET_NBI], first, 4, to);                                        \
        quiet();                                                                                 \
        check_rows(#name " get", got, get_pictures, strided ? GETS : (int)IGET, sizeof(T), me);  \
        CHECK_ONLY_ROUTE(before, right);                                                         \
        shmem_barrier_all();                                                                     \
        check_rows(#name " put", rows, put_pictures, strided ? PUTS : (int)IPUT, sizeof(T), left); \
        CHECK(signals[0] == 7 && signals[1] == 9);                                               \
    }

#define BY_TYPE(name, stem, suffix, ...) CALL(name, stem##suffix, __VA_ARGS__)
#define BY_SIZE(size, stem, suffix, ...) \
    EITHER(shmem_##stem##size##suffix, shmem_ctx_##stem##size##suffix, __VA_ARGS__)
#define ABSENT(...)

#define TYPED(name, T)                                       \
    FAMILY(name, T, BY_TYPE, BY_TYPE, true)                  \
    static void element_##name(void) {                       \
        T *cells = (T *)scratch();                           \
        shmemx_stats_t before = stats();                     \
        CALL(name, p, cells + 1, (T)(-3 - me), to);          \
        quiet();                                             \
        CHECK(CALL(name, g, cells + 1, to) == (T)(-3 - me)); \
        CHECK(CALL(name, g, (const T *)cells, to) == 0);     \
        CHECK_ROUTE(before, right, 3);                       \
        shmem_barrier_all();                                 \
        CHECK(cells[1] == (T)(-3 - left) && cells[2] == 0);  \
    }
#define SIZED(bits)            \
    typedef struct {           \
        char bytes[bits / 8];  \
    } element_##bits;          \
    FAMILY(bits, element_##bits, BY_SIZE, BY_SIZE, true)
RMA_TYPES(TYPED)
RMA_SIZES(SIZED)
FAMILY(mem, char, BY_SIZE, ABSENT, false)

/* These have no type in their names, but the generic forms take a context too. */
#ifdef GENERIC
#define SIGNAL(routine, ...) EITHER(shmem_##routine, shmem_##routine, __VA_ARGS__)
#else
#define SIGNAL(routine, ...) EITHER(shmem_##routine, shmem_ctx_##routine, __VA_ARGS__)
#endif

static void signals(void) {
    const uint64_t high = UINT64_C(1) << 63;
    uint64_t *signal = (uint64_t *)scratch();
    shmemx_stats_t before = stats();
    SIGNAL(signal_add, signal, 5, to);
    EITHER(shmem_putmem_signal, shmem_ctx_putmem_signal, NULL, NULL, 0, signal + 1, 1,
           SHMEM_SIGNAL_ADD, to);
    quiet();
    SIGNAL(signal_set, signal, high, to);
    quiet();
    SIGNAL(signal_add, signal, me + 1, to);
    CHECK_ONLY_ROUTE(before, right);
    CHECK(shmem_signal_wait_until(signal, SHMEM_CMP_GT, high) == high + left + 1);
    CHECK(shmem_signal_fetch(signal) == high + left + 1);
    CHECK_EQ(shmem_signal_fetch(signal + 1), 1);
}

void typed_rma(void) {
#define RUN_TYPED(name, T) blocks_##name(), element_##name();
#define RUN_SIZED(bits) blocks_##bits();
    RMA_TYPES(RUN_TYPED)
    RMA_SIZES(RUN_SIZED)
    blocks_mem();
    signals();
}
