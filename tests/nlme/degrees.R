degrees <- function(d, formula, groups) {
  fit <- nlme::lme(as.formula(formula), d, as.formula(paste("~ 1 |", groups)), control = list(returnObject = TRUE))
  list(columns = as.list(fit$fixDF$X), terms = as.list(fit$fixDF$terms))
}
invisible(NULL)
