! Every routine but the old ones, in free form. Each PE works on its right neighbour.
program routines
  use, intrinsic :: iso_c_binding, only: c_int64_t
  implicit none
  include 'shmem.fh'
  include 'shmemx.fh'
  integer, external :: shmem_my_pe, shmem_n_pes, shmem_test_lock
  integer :: me, npes, left, right, pe, i
  ! Moves go from `source` to `dest`, and `expected` is their model.
  integer(1), save :: source(512), dest(512)
  integer(1) :: expected(512)
  ! pSync starts between two longs, and must stay within its size.
  integer :: before, psync(shmem_sync_size), after
  common /sync/ before, psync, after

#define CHECK(condition) call check(condition, __LINE__)

  call shmem_init()
  me = shmem_my_pe()
  npes = shmem_n_pes()
  left = mod(me + npes - 1, npes)
  right = mod(me + 1, npes)
  before = -1
  psync = shmem_sync_value
  after = -1
  source = [(byte(me, i), i = 1, size(source))]

  call queries()
  call route()
  call moves()
  call atomics()
  call collectives()
  call reductions()
  call locks()
  call heap()

  CHECK(before == -1 .and. all(psync == shmem_sync_value) .and. after == -1)
  call shmem_finalize()
  if (me == 0) print '(a)', 'passed'

contains

  subroutine check(holds, line)
    logical, intent(in) :: holds
    integer, intent(in) :: line
    if (holds) return
    print '(a, i0, a, i0)', 'PE ', me, ' failed the check at line ', line
    call shmem_global_exit(1)
  end subroutine

  integer(1) function byte(owner, index)
    integer, intent(in) :: owner, index
    byte = int(1 + mod(owner * 37 + index, 127), 1)
  end function

  logical function is_near(other)
    integer, intent(in) :: other
    character(8) :: text
    integer :: per_node
    call get_environment_variable('TEST_PES_PER_NODE', text)
    read (text, *) per_node
    is_near = other / per_node == me / per_node
  end function

  subroutine queries()
    character(shmem_max_name_len) :: name
    character(4) :: short(2)
    integer :: major, minor
    integer(1) :: local(1)
    integer(1) :: theirs(512)
    pointer (address, theirs)

    call shmem_info_get_version(major, minor)
    CHECK(major == shmem_major_version .and. minor == shmem_minor_version)
    name = repeat('x', len(name))
    call shmem_info_get_name(name)
    CHECK(name == shmem_vendor_string)
    short = 'keep'
    call shmem_info_get_name(short(1))
    CHECK(short(1) == 'symh' .and. short(2) == 'keep')

    CHECK(shmem_pe_accessible(right))
    CHECK(.not. shmem_pe_accessible(npes))
    CHECK(shmem_addr_accessible(source, right))
    CHECK(.not. shmem_addr_accessible(local, right))
    call shmem_barrier_all()
    address = shmem_ptr(source, right)
    CHECK((address /= 0) .eqv. is_near(right))
    if (address /= 0) CHECK(theirs(9) == byte(right, 9))
  end subroutine

  ! C's routines work in the same program.
  subroutine route()
    interface
      subroutine shmemx_stats(counts) bind(c)
        import c_int64_t
        integer(c_int64_t), intent(out) :: counts(4)
      end subroutine
    end interface
    integer(c_int64_t) :: first(4), second(4)
    integer, save :: cell
    call shmemx_stats(first)
    call shmem_integer_put(cell, me, 1, right)
    call shmem_quiet()
    call shmemx_stats(second)
    CHECK(all(second(1:3) - first(1:3) == merge([1, 0, 0], [0, 0, 1], is_near(right))))
  end subroutine

  subroutine clear()
    dest = 0
    expected = 0
    call shmem_barrier_all()
  end subroutine

  ! In the model, copies one element from a PE. Positions count elements, from 0.
  subroutine expect(to, owner, from, width)
    integer, intent(in) :: to, owner, from, width
    integer :: k
    expected(to * width + 1:to * width + width) = [(byte(owner, from * width + k), k = 1, width)]
  end subroutine

  subroutine compare(line)
    integer, intent(in) :: line
    call shmem_barrier_all()
    call check(all(dest == expected), line)
  end subroutine

  ! The data that arrives is the `sender`'s.
  subroutine contiguous(move, sender, width, line)
    external move
    integer, intent(in) :: sender, width, line
    call clear()
    call move(dest, source, 3, right)
    call expect(0, sender, 0, 3 * width)
    call compare(line)
  end subroutine

  subroutine strided(move, sender, width, line)
    external move
    integer, intent(in) :: sender, width, line
    call clear()
    call move(dest, source, 2, 3, 4, right)
    do i = 0, 3
      call expect(2 * i, sender, 3 * i, width)
    end do
    call compare(line)
  end subroutine

! An empty comment joins two words in Fortran's preprocessor, which keeps an argument's spaces.
#define NAME(head, tail) shmem_/**/head/**/tail
#define PASS(routine, test, sender, width) \
  block; external routine; call test(routine, sender, width, __LINE__); end block
#define CONTIGUOUS(head, tail, width) \
  PASS(shmem_/**/head/**/put/**/tail, contiguous, left, width); \
  PASS(shmem_/**/head/**/get/**/tail, contiguous, right, width)
#define MOVES(head, tail, width) \
  CONTIGUOUS(head,tail, width); CONTIGUOUS(head,tail/**/_nbi, width); \
  PASS(shmem_/**/head/**/iput/**/tail, strided, left, width); \
  PASS(shmem_/**/head/**/iget/**/tail, strided, right, width)

  subroutine moves()
    MOVES(,4, 4)
    MOVES(,8, 8)
    MOVES(,32, 4)
    MOVES(,64, 8)
    MOVES(,128, 16)
    MOVES(character_,, storage_size('a') / 8)
    MOVES(complex_,, storage_size((0.0, 0.0)) / 8)
    MOVES(double_,, storage_size(0d0) / 8)
    MOVES(integer_,, storage_size(0) / 8)
    MOVES(logical_,, storage_size(.true.) / 8)
    MOVES(real_,, storage_size(0.0) / 8)
    CONTIGUOUS(,mem, 1)
    CONTIGUOUS(,mem_nbi, 1)
    CONTIGUOUS(,, 8)
  end subroutine

! These need all of the type's bytes. `cell(2)` shows an operation that is too wide.
#define SWAPS(T, type) \
  block; \
  T, external :: NAME(type,_fetch), NAME(type,_swap); \
  T, parameter :: one = 1, first = -huge(one), second = huge(one); \
  T, save :: cell(2) = one; \
  call NAME(type,_set)(cell, first, right); \
  call shmem_fence(); \
  CHECK(NAME(type,_swap)(cell, second, right) == first); \
  CHECK(NAME(type,_fetch)(cell, right) == second); \
  call shmem_barrier_all(); \
  CHECK(all(cell == [second, one])); \
  end block
#define COUNTS(T, type) \
  block; \
  T, external :: NAME(type,_cswap), NAME(type,_fadd), NAME(type,_finc); \
  T, parameter :: one = 1, large = huge(one) - 9; \
  T, save :: cell(2) = -one; \
  CHECK(NAME(type,_cswap)(cell, large, one, right) == -1); \
  CHECK(NAME(type,_cswap)(cell, -one, -large, right) == -1); \
  CHECK(NAME(type,_fadd)(cell, large, right) == -large); \
  CHECK(NAME(type,_finc)(cell, right) == 0); \
  call NAME(type,_inc)(cell, right); \
  call NAME(type,_add)(cell, large, right); \
  call NAME(type,_wait)(cell, -one); \
  call NAME(type,_wait_until)(cell, shmem_cmp_gt, large); \
  call NAME(type,_wait_until)(cell, shmem_cmp_eq, large + 2); \
  CHECK(all(cell == [large + 2, -one])); \
  end block

  subroutine atomics()
    integer, external :: shmem_swap
    integer, save :: flags(3) = 0
    SWAPS(integer(4),int4)
    SWAPS(integer(8),int8)
    SWAPS(real(4),real4)
    SWAPS(real(8),real8)
    COUNTS(integer(4),int4)
    COUNTS(integer(8),int8)
    CHECK(shmem_swap(flags, -1 - me, right) == 0)
    call shmem_wait(flags, 0)
    call shmem_wait_until(flags, shmem_cmp_lt, 0)
    CHECK(all(flags == [-1 - left, 0, 0]))
  end subroutine

#define COLLECTIVE(routine, test, width) \
  block; external routine; call clear(); \
  call test(routine, mod(me, 2), width); call compare(__LINE__); end block

  subroutine collectives()
    COLLECTIVE(shmem_broadcast4, broadcast, 4)
    COLLECTIVE(shmem_broadcast8, broadcast, 8)
    COLLECTIVE(shmem_broadcast32, broadcast, 4)
    COLLECTIVE(shmem_broadcast64, broadcast, 8)
    COLLECTIVE(shmem_collect4, collect, 4)
    COLLECTIVE(shmem_collect8, collect, 8)
    COLLECTIVE(shmem_collect32, collect, 4)
    COLLECTIVE(shmem_collect64, collect, 8)
    COLLECTIVE(shmem_fcollect4, collect, 4)
    COLLECTIVE(shmem_fcollect8, collect, 8)
    COLLECTIVE(shmem_fcollect32, collect, 4)
    COLLECTIVE(shmem_fcollect64, collect, 8)
    COLLECTIVE(shmem_alltoall32, alltoall, 4)
    COLLECTIVE(shmem_alltoall64, alltoall, 8)
    COLLECTIVE(shmem_alltoalls32, alltoalls, 4)
    COLLECTIVE(shmem_alltoalls64, alltoalls, 8)
    call clear()
    call shmem_putmem(dest, source, 1, mod(me / 2 + 1, members()) * 2 + mod(me, 2))
    call shmem_barrier(mod(me, 2), 1, members(), psync)
    CHECK(dest(1) /= 0)
  end subroutine

  ! The even PEs are one active set, and the odd ones another. A set of all PEs would not use pSync.
  integer function members()
    members = (npes - mod(me, 2) + 1) / 2
  end function

  subroutine broadcast(routine, first, width)
    external routine
    integer, intent(in) :: first, width
    call routine(dest, source, 3, members() - 1, first, 1, members(), psync)
    if (me / 2 /= members() - 1) call expect(0, first + 2 * (members() - 1), 0, 3 * width)
  end subroutine

  subroutine collect(routine, first, width)
    external routine
    integer, intent(in) :: first, width
    call routine(dest, source, 3, first, 1, members(), psync)
    do i = 0, members() - 1
      call expect(i, first + 2 * i, 0, 3 * width)
    end do
  end subroutine

  subroutine alltoall(routine, first, width)
    external routine
    integer, intent(in) :: first, width
    call routine(dest, source, 3, first, 1, members(), psync)
    do i = 0, members() - 1
      call expect(i, first + 2 * i, me / 2, 3 * width)
    end do
  end subroutine

  subroutine alltoalls(routine, first, width)
    external routine
    integer, intent(in) :: first, width
    call routine(dest, source, 2, 3, 1, first, 1, members(), psync)
    do i = 0, members() - 1
      call expect(2 * i, first + 2 * i, 3 * (me / 2), width)
    end do
  end subroutine

! PE p gives `start + p`, and its negative. `model` combines `a` with `b`.
#define REDUCE(T,type, start, op, model) \
  block; \
  T, parameter :: one = 1; \
  T, save :: given(2), got(3) = one, work(2); \
  T :: a(2), b(2); \
  a = [start * one, -start * one]; b = a; \
  do pe = 0, npes - 1; \
  if (pe > 0) a = model; \
  if (pe == me) given = b; \
  b = b + [one, -one]; \
  end do; \
  call NAME(type,op)(got, given, 2, 0, 0, npes, work, psync); \
  CHECK(all(got == [a, one])); \
  call shmem_barrier_all(); \
  end block
#define ARITHMETIC(T, type, start) \
  REDUCE(T,type, start,_sum_to_all, a + b); REDUCE(T,type, start,_prod_to_all, a * b)
#define ORDERED(T, type, start) ARITHMETIC(T,type, start); \
  REDUCE(T,type, start,_max_to_all, max(a, b)); REDUCE(T,type, start,_min_to_all, min(a, b))
#define BITWISE(T, type, start) ORDERED(T,type, start); \
  REDUCE(T,type, start,_and_to_all, iand(a, b)); REDUCE(T,type, start,_or_to_all, ior(a, b)); \
  REDUCE(T,type, start,_xor_to_all, ieor(a, b))

  subroutine reductions()
    BITWISE(integer(2),int2, 3_2)
    BITWISE(integer(4),int4, 3_4)
    BITWISE(integer(8),int8, 999_8)
    ORDERED(real(4),real4, 1.5_4)
    ORDERED(real(8),real8, 1.5_8)
    ORDERED(real(16),real16, 1.5_16)
    ARITHMETIC(complex(4),comp4, (1.0_4, 2.0_4))
    ARITHMETIC(complex(8),comp8, (1.0_8, 2.0_8))
  end subroutine

  ! A lock is one INTEGER, at any position, and its neighbours are other locks or other data.
  subroutine locks()
    integer, parameter :: rounds = 40
    integer, save :: words(4) = [-1, 0, 0, -1], total = 0
    integer :: seen, round
    call shmem_barrier_all()
    if (me == 0) call shmem_set_lock(words(2))
    call shmem_barrier_all()
    CHECK(shmem_test_lock(words(2)) == 1)
    call shmem_set_lock(words(3))
    call shmem_clear_lock(words(3))
    call shmem_barrier_all()
    if (me == 0) call shmem_clear_lock(words(2))
    do round = 1, rounds
      if (mod(round + me, 4) /= 0) then
        call shmem_set_lock(words(2))
      else if (shmem_test_lock(words(2)) /= 0) then
        call shmem_set_lock(words(2))
      end if
      call shmem_integer_get(seen, total, 1, 0)
      call shmem_integer_put(total, seen + 1, 1, 0)
      call shmem_clear_lock(words(2))
    end do
    call shmem_barrier_all()
    CHECK(all(words == [-1, 0, 0, -1]) .and. total == merge(rounds * npes, 0, me == 0))
  end subroutine

  subroutine heap()
    integer :: block(1000), status
    integer(8) :: first, obstacle
    pointer (address, block)

    call shpalloc(address, 16, status, 1)
    CHECK(status == 0)
    first = address
    call shpclmove(address, 100, status, 1)
    CHECK(status == 0 .and. address == first)
    block(1:100) = me
    call shpalloc(obstacle, 1, status, 1)
    CHECK(obstacle - first >= 400)
    call shpclmove(address, 1000, status, 1)
    CHECK(status == 1 .and. address /= first .and. all(block(1:100) == me))
    call shmem_put4(block(1000), me, 1, right)
    call shmem_barrier_all()
    CHECK(block(1000) == left)

    call shpalloc(address, 0, status, 0)
    CHECK(status == -1)
    call shpclmove(address, -1, status, 0)
    CHECK(status == -1)
    call shpdeallc(loc(source), status, 0)
    CHECK(status == -3)
    call shpclmove(first, 1, status, 0)
    CHECK(status == -4)
    call shpdeallc(address + 4, status, 0)
    CHECK(status == -5 .and. block(1000) == left)
    call shpdeallc(address, status, 1)
    CHECK(status == 0)
    call shpdeallc(address, status, 0)
    CHECK(status == -4)
  end subroutine

end program
