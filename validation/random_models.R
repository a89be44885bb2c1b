# nlme's own fit of one model to the data frame `d`: its log-likelihood, or its error.
fit_code <- function(d, code) {
  library(nlme)
  tryCatch(
    list(loglik = suppressWarnings(eval(str2lang(code)))$logLik),
    error = function(condition) list(error = gsub("\\s+", " ", conditionMessage(condition)))
  )
}
invisible(NULL)
