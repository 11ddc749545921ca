# A whole sampler through R's .C, for Gaussian data of spread 0.5.
# Run: Rscript sampler.R PREFIX/lib/liblipv.so
dyn.load(commandArgs(trailingOnly = TRUE)[1])

n <- 20000L
steps <- 50L

# Integers must be of type integer, and the rest of type double. lipv.h lists the statuses.
lipv <- function(name, ...) {
  result <- .C(name, ..., out = double(n), info = 0L)
  if (result$info != 0) stop(name, " refused the call with the status ", result$info)
  result$out
}

normal <- function(draw) lipv("lipv_drandn_", 42L, draw, n)
alpha_bar <- function(t) cos(1.56 * t / steps)^2

x <- normal(0L)
for (t in steps:1) {
  a <- alpha_bar(t)
  p <- alpha_bar(t - 1)
  # What a perfect network would output for this data.
  epsilon <- sqrt(1 - a) / (1 - 0.75 * a) * x
  v <- rep(1 + 2 * log((1 - 0.75 * p) / (1 - 0.75 * a)) / log((1 - a) / (1 - p)), n)
  x <- lipv("lipv_dstep_", epsilon, v, x, normal(t), n, a, p, 0)
}
cat("spread", sqrt(mean(x^2)), "\n")
