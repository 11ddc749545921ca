! Prints an output of each call. Each is a local that was 0 just before, which an optimiser will
! print as 0 unless the module says that the call can write to it.
program outputs
  use lipv
  implicit none
  integer(c_size_t), parameter :: one = 1
  integer(c_int64_t), parameter :: t(1) = 500
  type(c_ptr) :: schedule

  call check(lipv_schedule_cosine(1000_c_size_t, schedule))
  call print_outputs()

contains

  subroutine print_outputs()
    real(c_double), target :: output(2), x, noise, start, x_prev, objective, x_t, variance, prior
    type(lipv_generator), target :: generator
    type(lipv_batch) :: batch
    type(lipv_step_args) :: step
    type(lipv_loss_args) :: loss

    output = 0.5d0; x = 0.1d0; noise = 0.2d0; generator%seed = 42
    call check(lipv_batch_init(batch, c_sizeof(batch), LIPV_F64, one, one))
    call check(lipv_step_init(step, c_sizeof(step)))
    call check(lipv_loss_init(loss, c_sizeof(loss)))

    start = 0
    if (lipv_normal(batch, generator, c_loc(start)) == LIPV_OK) call show(start)
    step%model_output = c_loc(output); step%model_output_size = 2; step%x = c_loc(x)
    step%x_prev = c_loc(x_prev); step%generator = c_loc(generator)
    x_prev = 0; generator%draws = 1
    if (lipv_step(schedule, batch, t, one, step) /= LIPV_OK) error stop
    call show(x_prev)
    call show(real(generator%draws, c_double))
    loss%model_output = c_loc(output); loss%model_output_size = 2; loss%x0 = c_loc(x)
    loss%noise = c_loc(noise); loss%data = LIPV_DATA_CONTINUOUS; loss%loss = c_loc(objective)
    objective = 0
    if (lipv_loss(schedule, batch, t, one, loss) == LIPV_OK) call show(objective)
    x_t = 0
    if (lipv_add_noise(schedule, batch, t, one, c_loc(x), c_loc(noise), c_loc(x_t)) == LIPV_OK) call show(x_t)
    variance = 0
    if (lipv_variance_at(schedule, batch, t, one, c_loc(x), c_loc(variance), c_null_ptr) == LIPV_OK) call show(variance)
    prior = 0
    if (lipv_prior_bpd(schedule, batch, c_loc(x), c_loc(prior)) == LIPV_OK) call show(prior)
  end subroutine

  ! By value, so that showing a variable does not itself let its address escape.
  subroutine show(value)
    real(c_double), value :: value
    print '(es26.17)', value
  end subroutine

  subroutine check(status)
    integer(c_int32_t), intent(in) :: status
    if (status /= LIPV_OK) error stop
  end subroutine
end program
