# What a user's configure script asks of CC=oshcc.
AC_INIT([hello], [1])
AC_PROG_CC
AC_PROG_CPP
AS_IF([test "$cross_compiling" != no], [AC_MSG_ERROR([oshcc's programs do not run])])
AC_CHECK_HEADER([shmem.h], [], [AC_MSG_ERROR([no shmem.h])])
AC_PREPROC_IFELSE([AC_LANG_SOURCE([[#include <shmemx.h>]])], [], [AC_MSG_ERROR([no shmemx.h])])
AC_CHECK_FUNC([shmem_team_split_2d], [], [AC_MSG_ERROR([no teams])])
AC_CHECK_FUNC([shmem_no_such_routine], [AC_MSG_ERROR([anything links])])
AC_CHECK_LIB([sma], [shmem_team_split_2d], [], [AC_MSG_ERROR([no libsma])])
AC_CHECK_LIB([oshmem], [shmem_team_split_2d], [], [AC_MSG_ERROR([no liboshmem])])
AC_RUN_IFELSE([AC_LANG_PROGRAM([[#include <shmem.h>]], [[shmem_init(); return shmem_n_pes() != 1;]])],
              [], [AC_MSG_ERROR([a program does not run without a launcher])], [:])
AC_OUTPUT
