! The learned variance, then a sampling loop.
! Build: gfortran PREFIX/include/lipv.f90 sampler.f90 -llipv
program sampler
  use lipv
  implicit none
  integer(c_size_t), parameter :: side = 32, channels = 3, samples = 4, steps = 50
  ! Column-major (W, H, C, N) is the same memory as C's [N, C, H, W].
  real(c_float), target :: x(side, side, channels, samples), output(side, side, 2 * channels, samples)
  real(c_double) :: variances(4)
  integer(c_int64_t) :: timesteps(steps)
  type(c_ptr) :: schedule
  type(lipv_coefficients) :: at
  type(lipv_batch) :: batch
  type(lipv_generator), target :: generator = lipv_generator(seed=42)
  type(lipv_step_args) :: step
  integer :: i

  ! The last one overflows, and no trap fires.
  call check(lipv_learned_variance([-1d0, 0d0, 1d0, 1d4], 4_c_size_t, 0.2d0, 0.72d0, 0.9d0, variances))
  print '(4f10.6)', variances

  schedule = make_schedule()
  call check(lipv_schedule_timesteps(schedule, timesteps, steps))

  call check(lipv_batch_init(batch, c_sizeof(batch), LIPV_F32, samples, size(x) / samples))
  call check(lipv_normal(batch, generator, c_loc(x)))
  call check(lipv_step_init(step, c_sizeof(step)))
  step%model_output = c_loc(output)
  step%model_output_size = size(output)
  step%x = c_loc(x)
  step%x_prev = c_loc(x)
  step%generator = c_loc(generator)
  do i = 1, size(timesteps)
    ! Your network goes here. This one is exact for standard normal data.
    call check(lipv_schedule_at(schedule, timesteps(i), at))
    output(:, :, :channels, :) = real(sqrt(1 - at%alpha_bar)) * x
    output(:, :, channels + 1:, :) = 1
    call check(lipv_step(schedule, batch, timesteps(i), 1_c_size_t, step))
  end do
  print '(a, f6.3)', 'variance', sum(x**2) / size(x)
  call lipv_schedule_free(schedule)

contains

  ! Only the respaced schedule leaves this function, so no step can be given the other.
  function make_schedule() result(respaced)
    type(c_ptr) :: training, respaced
    call check(lipv_schedule_cosine(1000_c_size_t, training))
    call check(lipv_schedule_respace(training, '50', respaced))
    call lipv_schedule_free(training)
  end function

  subroutine check(status)
    integer(c_int32_t), intent(in) :: status
    if (status /= LIPV_OK) then
      print '(a)', lipv_text(lipv_last_error())
      error stop
    end if
  end subroutine
end program
