! Ends the job if a test's condition is false.
subroutine check(condition, line)
  use, intrinsic :: iso_fortran_env, only: error_unit
  logical, intent(in) :: condition
  integer, intent(in) :: line
  if (condition) return
  write (error_unit, '(a, i0)') 'the check failed at line ', line
  error stop
end subroutine
