! endings CASE: jobs of 2 PEs that do not end in a finalize. The include file comes through a module.
module shmem
  implicit none
  include 'shmem.fh'
  integer, external :: shmem_my_pe
  integer :: flag = 0, lock = 0
end module

program endings
  use shmem
  implicit none
  character(16) :: name
  integer(8) :: address
  integer :: me, status, unit

  call get_command_argument(1, name)
  call shmem_init()
  me = shmem_my_pe()
  if (.not. shmem_addr_accessible(flag, 1 - me)) error stop 'a module variable is not symmetric'

  select case (name)
  case ('no_such_pe')
    if (me == 0) call shmem_integer_put(flag, me, 1, 2)
  case ('no_length')
    if (me == 0) call shpalloc(address, -7, status, 1)
  case ('no_memory')
    status = 0
    do while (status == 0)
      call shpalloc(address, huge(0), status, 0)
    end do
    if (me == 0) print '(a, i0)', 'status ', status
    call shmem_barrier_all()
    call shpalloc(address, huge(0), status, 1)
  case ('wait')
    if (me == 0) call shmem_int4_wait(flag, 0)
  case ('lock')
    if (me == 1) call shmem_set_lock(lock)
    call shmem_barrier_all()
    if (me == 0) call shmem_set_lock(lock)
  case ('unflushed')
    if (me == 1) then
      open (10, file='numbered.txt')
      open (newunit=unit, file='new.txt')
      ! This leaves an internal unit, which must not be flushed.
      write (name, '(a)') 'kept'
      write (10, '(a)') trim(name)
      write (unit, '(a)') trim(name)
    end if
    call shmem_barrier_all()
    if (me == 0) call shmem_global_exit(0)
    call shmem_int4_wait(flag, 0)
  end select
  call shmem_barrier_all()
end program
