# nlme's own fit of one model to the data frame `d`: its log-likelihood and fitted values, or its error.
fit_code <- function(d, code) {
  library(nlme)
  tryCatch(
    {
      fit <- suppressWarnings(eval(str2lang(code)))
      list(loglik = as.numeric(fit$logLik), fitted = as.numeric(fitted(fit)))
    },
    error = function(condition) list(error = gsub("\\s+", " ", conditionMessage(condition)))
  )
}
invisible(NULL)
