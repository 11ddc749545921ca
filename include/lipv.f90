! lipv for Fortran 2008 and later. Compile this file with your program; lipv.h is the manual.
!
! Each function has the arguments that it has in C, and unsigned integers are signed here. Give
! tensors with c_loc() and sizes of structs with c_sizeof(). A spacing is an ordinary string.
module lipv
  use, intrinsic :: iso_c_binding
  implicit none

  integer(c_int32_t), parameter :: LIPV_OK = 0
  integer(c_int32_t), parameter :: LIPV_ERROR_NULL = 1
  integer(c_int32_t), parameter :: LIPV_ERROR_RANGE = 2
  integer(c_int32_t), parameter :: LIPV_ERROR_SWAPPED = 3
  integer(c_int32_t), parameter :: LIPV_ERROR_FIRST_STEP = 4
  integer(c_int32_t), parameter :: LIPV_ERROR_OVERLAP = 5
  integer(c_int32_t), parameter :: LIPV_ERROR_ALIGNMENT = 6
  integer(c_int32_t), parameter :: LIPV_ERROR_TOO_LARGE = 7
  integer(c_int32_t), parameter :: LIPV_ERROR_ENUM = 8
  integer(c_int32_t), parameter :: LIPV_ERROR_STRUCT_SIZE = 9
  integer(c_int32_t), parameter :: LIPV_ERROR_CONFLICT = 10
  integer(c_int32_t), parameter :: LIPV_ERROR_MISSING = 11
  integer(c_int32_t), parameter :: LIPV_ERROR_SPACING = 12
  integer(c_int32_t), parameter :: LIPV_ERROR_TIMESTEP = 13
  integer(c_int32_t), parameter :: LIPV_ERROR_ZERO_SNR = 14
  integer(c_int32_t), parameter :: LIPV_ERROR_MEMORY = 15
  integer(c_int32_t), parameter :: LIPV_ERROR_UNSUPPORTED = 16
  integer(c_int32_t), parameter :: LIPV_ERROR_NO_CUDA = 17
  integer(c_int32_t), parameter :: LIPV_ERROR_CUDA = 18
  integer(c_int32_t), parameter :: LIPV_ERROR_DEVICE_POINTER = 19
  integer(c_int32_t), parameter :: LIPV_ERROR_INTERNAL = 20

  integer(c_int32_t), parameter :: LIPV_SIMD_BEST = 0
  integer(c_int32_t), parameter :: LIPV_SIMD_BASELINE = 1
  integer(c_int32_t), parameter :: LIPV_SIMD_AVX2 = 2
  integer(c_int32_t), parameter :: LIPV_SIMD_AVX512 = 3

  integer(c_int32_t), parameter :: LIPV_SPACING_OPENAI = 0
  integer(c_int32_t), parameter :: LIPV_SPACING_DDIM = 1
  integer(c_int32_t), parameter :: LIPV_SPACING_LEADING = 2
  integer(c_int32_t), parameter :: LIPV_SPACING_TRAILING = 3
  integer(c_int32_t), parameter :: LIPV_SPACING_LINSPACE = 4
  integer(c_int32_t), parameter :: LIPV_SPACING_FITTED = 5
  integer(c_int32_t), parameter :: LIPV_SPACING_MULTISTEP = 6

  integer(c_int32_t), parameter :: LIPV_F32 = 1
  integer(c_int32_t), parameter :: LIPV_F64 = 2
  integer(c_int32_t), parameter :: LIPV_F16 = 3
  integer(c_int32_t), parameter :: LIPV_BF16 = 4

  integer(c_int32_t), parameter :: LIPV_DEVICE_CPU = 0
  integer(c_int32_t), parameter :: LIPV_DEVICE_CUDA = 1

  integer(c_int32_t), parameter :: LIPV_CHANNELS_FIRST = 0
  integer(c_int32_t), parameter :: LIPV_CHANNELS_LAST = 1
  integer(c_int32_t), parameter :: LIPV_CHANNELS_LAST_IN_MEMORY = 2

  integer(c_int32_t), parameter :: LIPV_PREDICTION_EPSILON = 0
  integer(c_int32_t), parameter :: LIPV_PREDICTION_SAMPLE = 1
  integer(c_int32_t), parameter :: LIPV_PREDICTION_V = 2

  integer(c_int32_t), parameter :: LIPV_VARIANCE_LEARNED_RANGE = 0
  integer(c_int32_t), parameter :: LIPV_VARIANCE_FIXED_SMALL = 1
  integer(c_int32_t), parameter :: LIPV_VARIANCE_FIXED_LARGE = 2
  integer(c_int32_t), parameter :: LIPV_VARIANCE_FITTED = 3
  integer(c_int32_t), parameter :: LIPV_SAMPLER_DDPM = 0
  integer(c_int32_t), parameter :: LIPV_SAMPLER_DDIM = 1
  integer(c_int32_t), parameter :: LIPV_SAMPLER_MULTISTEP = 2

  integer(c_int32_t), parameter :: LIPV_OBJECTIVE_HYBRID = 0
  integer(c_int32_t), parameter :: LIPV_OBJECTIVE_VLB = 1

  integer(c_int32_t), parameter :: LIPV_DATA_PIXELS = 1
  integer(c_int32_t), parameter :: LIPV_DATA_CONTINUOUS = 2
  integer(c_int32_t), parameter :: LIPV_DATA_UNCHECKED_PIXELS = 3

  real(c_double), parameter :: LIPV_PAPER_VB_WEIGHT = -1073741824.0_c_double
  real(c_double), parameter :: LIPV_LARGEST_PIXEL = 2.0_c_double
  integer(c_size_t), parameter :: LIPV_MAX_STEPS = 10000000
  integer(c_size_t), parameter :: LIPV_TABLE_COLUMNS = 23

  type, bind(c) :: lipv_coefficients
    integer(c_size_t) :: struct_size = 72
    real(c_double) :: beta = 0, alpha_bar = 0, alpha_bar_prev = 0, beta_tilde = 0
    real(c_double) :: mean_x0 = 0, mean_x = 0, min_log_variance = 0, gap = 0
  end type

  type, bind(c) :: lipv_generator
    integer(c_int64_t) :: seed = 0, draws = 0, first_sample = 0
  end type

  ! The next three are refused until their init call has set them.
  type, bind(c) :: lipv_batch
    integer(c_size_t) :: struct_size = 0
    integer(c_int64_t) :: struct_tag = 0
    integer(c_size_t) :: batch = 0, sample_size = 0
    integer(c_int32_t) :: dtype = 0, device = 0
    type(c_ptr) :: stream = c_null_ptr
    type(c_funptr) :: parallel = c_null_funptr
    integer(c_size_t) :: threads = 0
  end type

  type, bind(c) :: lipv_step_args
    integer(c_size_t) :: struct_size = 0
    integer(c_int64_t) :: struct_tag = 0
    type(c_ptr) :: model_output = c_null_ptr
    integer(c_size_t) :: model_output_size = 0
    type(c_ptr) :: v = c_null_ptr
    integer(c_int32_t) :: model_dtype = 0, layout = 0
    integer(c_size_t) :: channels = 0
    integer(c_int32_t) :: prediction = 0, variance = 0
    real(c_double) :: clip = 0
    type(c_ptr) :: x = c_null_ptr, x_prev = c_null_ptr, mean = c_null_ptr
    type(c_ptr) :: log_variance = c_null_ptr, x0 = c_null_ptr
    type(c_ptr) :: noise = c_null_ptr, generator = c_null_ptr
    real(c_double) :: temperature = 0, threshold_quantile = 0, threshold_max = 0
    type(c_ptr) :: uncond = c_null_ptr
    real(c_double) :: guidance_scale = 0
    type(c_ptr) :: classifier_grad = c_null_ptr
    integer(c_int32_t) :: sampler = 0, reserved = 0
    real(c_double) :: eta = 0
    type(c_ptr) :: previous_x0 = c_null_ptr
  end type

  type, bind(c) :: lipv_loss_args
    integer(c_size_t) :: struct_size = 0
    integer(c_int64_t) :: struct_tag = 0
    type(c_ptr) :: model_output = c_null_ptr
    integer(c_size_t) :: model_output_size = 0
    type(c_ptr) :: v = c_null_ptr
    integer(c_int32_t) :: model_dtype = 0, layout = 0
    integer(c_size_t) :: channels = 0
    integer(c_int32_t) :: prediction = 0, variance = 0
    real(c_double) :: clip = 0
    type(c_ptr) :: x0 = c_null_ptr, noise = c_null_ptr
    integer(c_int32_t) :: data = 0, objective = 0
    real(c_double) :: vb_weight = 0
    type(c_ptr) :: weights = c_null_ptr, mse_weights = c_null_ptr, mask = c_null_ptr
    type(c_ptr) :: loss = c_null_ptr, mse = c_null_ptr, vb = c_null_ptr
    type(c_ptr) :: grad = c_null_ptr, grad_v = c_null_ptr
    type(c_ptr) :: grad_x0 = c_null_ptr, grad_noise = c_null_ptr
  end type

  interface
    function lipv_learned_variance(v, n, beta_t, alpha_bar_t, alpha_bar_prev, out) bind(c)
      import
      integer(c_int32_t) :: lipv_learned_variance
      real(c_double), intent(in) :: v(*)
      integer(c_size_t), value :: n
      real(c_double), value :: beta_t, alpha_bar_t, alpha_bar_prev
      real(c_double), intent(inout) :: out(*)
    end function

    function lipv_variance_f64(v, n, beta_t, alpha_bar_t, alpha_bar_prev, out) bind(c)
      import
      integer(c_int32_t) :: lipv_variance_f64
      real(c_double), intent(in) :: v(*)
      integer(c_size_t), value :: n
      real(c_double), value :: beta_t, alpha_bar_t, alpha_bar_prev
      real(c_double), intent(inout) :: out(*)
    end function

    function lipv_variance_f32(v, n, beta_t, alpha_bar_t, alpha_bar_prev, out) bind(c)
      import
      integer(c_int32_t) :: lipv_variance_f32
      real(c_float), intent(in) :: v(*)
      integer(c_size_t), value :: n
      real(c_double), value :: beta_t, alpha_bar_t, alpha_bar_prev
      real(c_float), intent(inout) :: out(*)
    end function

    function lipv_step_f64(epsilon, v, x, noise, n, alpha_bar_t, alpha_bar_prev, clip, x_prev) bind(c)
      import
      integer(c_int32_t) :: lipv_step_f64
      real(c_double), intent(in) :: epsilon(*), v(*), x(*), noise(*)
      integer(c_size_t), value :: n
      real(c_double), value :: alpha_bar_t, alpha_bar_prev, clip
      real(c_double), intent(inout) :: x_prev(*)
    end function

    function lipv_step_f32(epsilon, v, x, noise, n, alpha_bar_t, alpha_bar_prev, clip, x_prev) bind(c)
      import
      integer(c_int32_t) :: lipv_step_f32
      real(c_float), intent(in) :: epsilon(*), v(*), x(*), noise(*)
      integer(c_size_t), value :: n
      real(c_double), value :: alpha_bar_t, alpha_bar_prev, clip
      real(c_float), intent(inout) :: x_prev(*)
    end function

    function lipv_normal_f64(seed, draw, n, out) bind(c)
      import
      integer(c_int32_t) :: lipv_normal_f64
      integer(c_int64_t), value :: seed, draw
      integer(c_size_t), value :: n
      real(c_double), intent(inout) :: out(*)
    end function

    function lipv_normal_f32(seed, draw, n, out) bind(c)
      import
      integer(c_int32_t) :: lipv_normal_f32
      integer(c_int64_t), value :: seed, draw
      integer(c_size_t), value :: n
      real(c_float), intent(inout) :: out(*)
    end function

    function lipv_schedule_from_betas(betas, steps, out) bind(c)
      import
      integer(c_int32_t) :: lipv_schedule_from_betas
      real(c_double), intent(in) :: betas(*)
      integer(c_size_t), value :: steps
      type(c_ptr), intent(inout) :: out
    end function

    function lipv_schedule_linear(steps, beta_start, beta_end, out) bind(c)
      import
      integer(c_int32_t) :: lipv_schedule_linear
      integer(c_size_t), value :: steps
      real(c_double), value :: beta_start, beta_end
      type(c_ptr), intent(inout) :: out
    end function

    function lipv_schedule_scaled_linear(steps, beta_start, beta_end, out) bind(c)
      import
      integer(c_int32_t) :: lipv_schedule_scaled_linear
      integer(c_size_t), value :: steps
      real(c_double), value :: beta_start, beta_end
      type(c_ptr), intent(inout) :: out
    end function

    function lipv_schedule_sigmoid(steps, beta_start, beta_end, out) bind(c)
      import
      integer(c_int32_t) :: lipv_schedule_sigmoid
      integer(c_size_t), value :: steps
      real(c_double), value :: beta_start, beta_end
      type(c_ptr), intent(inout) :: out
    end function

    function lipv_schedule_cosine(steps, out) bind(c)
      import
      integer(c_int32_t) :: lipv_schedule_cosine
      integer(c_size_t), value :: steps
      type(c_ptr), intent(inout) :: out
    end function

    function lipv_schedule_with_zero_terminal_snr(schedule, out) bind(c)
      import
      integer(c_int32_t) :: lipv_schedule_with_zero_terminal_snr
      type(c_ptr), value :: schedule
      type(c_ptr), intent(inout) :: out
    end function

    function lipv_respace_c_string(schedule, spacing, out) bind(c, name='lipv_schedule_respace')
      import
      integer(c_int32_t) :: lipv_respace_c_string
      type(c_ptr), value :: schedule
      character(kind=c_char), intent(in) :: spacing(*)
      type(c_ptr), intent(inout) :: out
    end function

    function lipv_schedule_respace_n(schedule, n, spacing, offset, out) bind(c)
      import
      integer(c_int32_t) :: lipv_schedule_respace_n
      type(c_ptr), value :: schedule
      integer(c_size_t), value :: n
      integer(c_int32_t), value :: spacing
      integer(c_int64_t), value :: offset
      type(c_ptr), intent(inout) :: out
    end function

    function lipv_schedule_keep(schedule, timesteps, n, out) bind(c)
      import
      integer(c_int32_t) :: lipv_schedule_keep
      type(c_ptr), value :: schedule
      integer(c_int64_t), intent(in) :: timesteps(*)
      integer(c_size_t), value :: n
      type(c_ptr), intent(inout) :: out
    end function

    function lipv_schedule_fit(schedule, timesteps, errors, n, out) bind(c)
      import
      integer(c_int32_t) :: lipv_schedule_fit
      type(c_ptr), value :: schedule
      integer(c_int64_t), intent(in) :: timesteps(*)
      real(c_double), intent(in) :: errors(*)
      integer(c_size_t), value :: n
      type(c_ptr), intent(inout) :: out
    end function

    subroutine lipv_schedule_free(schedule) bind(c)
      import
      type(c_ptr), value :: schedule
    end subroutine

    function lipv_schedule_length(schedule) bind(c)
      import
      integer(c_size_t) :: lipv_schedule_length
      type(c_ptr), value :: schedule
    end function

    function lipv_schedule_timesteps(schedule, out, capacity) bind(c)
      import
      integer(c_int32_t) :: lipv_schedule_timesteps
      type(c_ptr), value :: schedule
      integer(c_int64_t), intent(inout) :: out(*)
      integer(c_size_t), value :: capacity
    end function

    function lipv_schedule_at(schedule, t, out) bind(c)
      import
      integer(c_int32_t) :: lipv_schedule_at
      type(c_ptr), value :: schedule
      integer(c_int64_t), value :: t
      type(lipv_coefficients), intent(inout) :: out
    end function

    function lipv_schedule_table(schedule, out, capacity) bind(c)
      import
      integer(c_int32_t) :: lipv_schedule_table
      type(c_ptr), value :: schedule
      real(c_double), intent(inout) :: out(*)
      integer(c_size_t), value :: capacity
    end function

    function lipv_batch_init(batch, struct_size, dtype, samples, sample_size) bind(c)
      import
      integer(c_int32_t) :: lipv_batch_init
      type(lipv_batch), intent(inout) :: batch
      integer(c_size_t), value :: struct_size, samples, sample_size
      integer(c_int32_t), value :: dtype
    end function

    function lipv_step_init(args, struct_size) bind(c)
      import
      integer(c_int32_t) :: lipv_step_init
      type(lipv_step_args), intent(inout) :: args
      integer(c_size_t), value :: struct_size
    end function

    function lipv_loss_init(args, struct_size) bind(c)
      import
      integer(c_int32_t) :: lipv_loss_init
      type(lipv_loss_args), intent(inout) :: args
      integer(c_size_t), value :: struct_size
    end function

    function lipv_variance_at(schedule, batch, t, t_count, v, variance, log_variance) bind(c)
      import
      integer(c_int32_t) :: lipv_variance_at
      type(c_ptr), value :: schedule
      type(lipv_batch), intent(in), target :: batch
      integer(c_int64_t), intent(in) :: t(*)
      integer(c_size_t), value :: t_count
      type(c_ptr), value :: v, variance, log_variance
    end function

    function lipv_normal(batch, generator, out) bind(c)
      import
      integer(c_int32_t) :: lipv_normal
      type(lipv_batch), intent(in), target :: batch
      type(lipv_generator), intent(inout) :: generator
      type(c_ptr), value :: out
    end function

    ! Without `target`, gfortran assumes that nothing which a struct points to can change.
    function lipv_step(schedule, batch, t, t_count, args) bind(c)
      import
      integer(c_int32_t) :: lipv_step
      type(c_ptr), value :: schedule
      type(lipv_batch), intent(in), target :: batch
      integer(c_int64_t), intent(in) :: t(*)
      integer(c_size_t), value :: t_count
      type(lipv_step_args), intent(in), target :: args
    end function

    function lipv_add_noise(schedule, batch, t, t_count, x0, noise, x_t) bind(c)
      import
      integer(c_int32_t) :: lipv_add_noise
      type(c_ptr), value :: schedule
      type(lipv_batch), intent(in), target :: batch
      integer(c_int64_t), intent(in) :: t(*)
      integer(c_size_t), value :: t_count
      type(c_ptr), value :: x0, noise, x_t
    end function

    function lipv_loss(schedule, batch, t, t_count, args) bind(c)
      import
      integer(c_int32_t) :: lipv_loss
      type(c_ptr), value :: schedule
      type(lipv_batch), intent(in), target :: batch
      integer(c_int64_t), intent(in) :: t(*)
      integer(c_size_t), value :: t_count
      type(lipv_loss_args), intent(in), target :: args
    end function

    function lipv_prior_bpd(schedule, batch, x0, out) bind(c)
      import
      integer(c_int32_t) :: lipv_prior_bpd
      type(c_ptr), value :: schedule
      type(lipv_batch), intent(in), target :: batch
      type(c_ptr), value :: x0, out
    end function

    function lipv_version() bind(c)
      import
      type(c_ptr) :: lipv_version
    end function

    function lipv_status_string(status) bind(c)
      import
      type(c_ptr) :: lipv_status_string
      integer(c_int32_t), value :: status
    end function

    function lipv_last_error() bind(c)
      import
      type(c_ptr) :: lipv_last_error
    end function

    function lipv_set_num_threads(n) bind(c)
      import
      integer(c_int32_t) :: lipv_set_num_threads
      integer(c_int32_t), value :: n
    end function

    function lipv_num_threads() bind(c)
      import
      integer(c_int32_t) :: lipv_num_threads
    end function

    function lipv_set_simd_level(level) bind(c)
      import
      integer(c_int32_t) :: lipv_set_simd_level
      integer(c_int32_t), value :: level
    end function

    function lipv_simd_level() bind(c)
      import
      integer(c_int32_t) :: lipv_simd_level
    end function
  end interface

contains

  function lipv_schedule_respace(schedule, spacing, out) result(status)
    integer(c_int32_t) :: status
    type(c_ptr), value :: schedule
    character(*), intent(in) :: spacing
    type(c_ptr), intent(inout) :: out

    status = lipv_respace_c_string(schedule, spacing // c_null_char, out)
  end function

  ! The text that lipv_last_error, lipv_status_string or lipv_version points to.
  function lipv_text(address) result(text)
    type(c_ptr), intent(in) :: address
    character(:), allocatable :: text
    character(kind=c_char), pointer :: letters(:)
    interface
      function strlen(string) bind(c)
        import
        integer(c_size_t) :: strlen
        type(c_ptr), value :: string
      end function
    end interface

    call c_f_pointer(address, letters, [strlen(address)])
    text = transfer(letters, repeat(' ', size(letters)))
  end function
end module
