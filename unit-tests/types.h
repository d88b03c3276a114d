/* The specification's type tables, as X(TYPENAME, TYPE). They are written out here, and not taken
 * from the library's generator, so that a type missing there fails to compile. */
#pragma once

#define AMO_TYPES(X)                 \
    X(int, int)                      \
    X(long, long)                    \
    X(longlong, long long)           \
    X(uint, unsigned int)            \
    X(ulong, unsigned long)          \
    X(ulonglong, unsigned long long) \
    X(int32, int32_t)                \
    X(int64, int64_t)                \
    X(uint32, uint32_t)              \
    X(uint64, uint64_t)              \
    X(size, size_t)                  \
    X(ptrdiff, ptrdiff_t)

#define WAIT_TYPES(X) \
    AMO_TYPES(X)      \
    X(short, short)   \
    X(ushort, unsigned short)

#define RMA_TYPES(X)           \
    WAIT_TYPES(X)              \
    X(float, float)            \
    X(double, double)          \
    X(longdouble, long double) \
    X(char, char)              \
    X(schar, signed char)      \
    X(uchar, unsigned char)    \
    X(int8, int8_t)            \
    X(int16, int16_t)          \
    X(uint8, uint8_t)          \
    X(uint16, uint16_t)

/* The widths, in bits, of shmem_putSIZE and its kin. */
#define RMA_SIZES(X) X(8) X(16) X(32) X(64) X(128)

/* The limits of an integer type. */
#define IS_SIGNED(T) ((T) - 1 < (T)1)
#define HIGHEST(T) ((T)(UINT64_MAX >> (64 - 8 * sizeof(T) + IS_SIGNED(T))))
#define LOWEST(T) ((T)~HIGHEST(T))
