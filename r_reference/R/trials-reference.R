# The reference for the Satterthwaite, Kenward-Roger and cluster-robust tests of a gls fit.

# `script` calls mmrm, and `terms` lists the columns of each term that is to have an F test.
trials_reference <- function(script, terms) {
  scope <- run_steps(script)
  scope$mmrm <- mmrm::mmrm
  scope$mmrm_control <- mmrm::mmrm_control
  fit <- eval(script$call, scope)
  table <- stats::coef(summary(fit))
  fixed <- function(values) keyed("fixed", values, rownames(table))
  half <- stats::qt(0.975, table[, "df"]) * table[, "Std. Error"]
  reply <- list(
    se = fixed(table[, "Std. Error"]), df = fixed(table[, "df"]), loglik = as.numeric(stats::logLik(fit)),
    lower = fixed(table[, "Estimate"] - half), upper = fixed(table[, "Estimate"] + half)
  )
  joint <- lapply(names(terms), function(term) {
    test <- mmrm::df_md(fit, diag(nrow(table))[terms[[term]], , drop = FALSE])
    setNames(c(test$f_stat, test$denom_df), paste(c("F of", "denominator df of"), term))
  })
  c(restore_names(reply, script$aliases), list(joint = unlist(joint), versions = package_versions("mmrm")))
}
