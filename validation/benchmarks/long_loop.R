# Fits so quick that checking each one takes longer than R takes to make it.
library(nlme)
set.seed(1)
for (i in 1:800) {
  d <- data.frame(id = rep(1:8, each = 5), x = rnorm(40))
  d$y <- d$x + rnorm(8)[d$id] + rnorm(40)
  fit <- gls(y ~ x, d, corAR1(form = ~ 1 | id))
}
