# A simulation loop, where the cost of checking each fit counts for most.
library(nlme)
set.seed(1)
for (i in 1:200) {
  d <- data.frame(id = rep(1:10, each = 4), x = rnorm(40))
  d$y <- d$x + rnorm(10)[d$id] + rnorm(40)
  fit <- lme(y ~ x, d, ~ 1 | id)
}
