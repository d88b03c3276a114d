/* What the Fortran routines need, beside ffi/src/helpers.h. */

#include <fenv.h>

/* Each routine has variables for its name and its arguments, which not every body uses. */
#pragma GCC diagnostic ignored "-Wunused-variable"

/* A pSync of default integers may start between two longs. shmem.fh gives it the room for that. */
static inline long *aligned(int *pSync)
{
    return (long *)((ADDRESS(pSync) + sizeof(long) - 1) & -sizeof(long));
}

/* Assigns to a Fortran string, which has trailing blanks and no terminator. */
static void pad(char *string, size_t length, const char *text)
{
    memset(string, ' ', length);
    memcpy(string, text, strnlen(text, length));
}

/*
 * Hides floating-point exceptions until the end of the block. Opening the network raises some, which
 * Fortran would trap, or report at STOP.
 */
static inline void restore_environment(const fenv_t *saved) { fesetenv(saved); }
#define HIDE_EXCEPTIONS                                         \
    __attribute__((cleanup(restore_environment))) fenv_t saved; \
    feholdexcept(&saved)

/* REAL*16 is IEEE's binary128. */
#if __LDBL_MANT_DIG__ == 113
typedef long double Real16;
#else
typedef __float128 Real16;
#endif

REAL_REDUCTIONS(Real16, real16)

#define REAL16_ELEMENT(op) \
    ((Element){.combine = real16_##op, .width = sizeof(Real16), .reduction = REDUCTION_##op})
