#' Subject-wise continuous-time dynamics
#'
#' A plain and slow version of `most_bridge.dynamics`, from each subject's multivariate normal density and
#' [stats::optim()]. Each subject has its own `drift`, `diffusion`, `t0_mean` and `mean`, and all share the
#' standard deviation of the measurement error.
#'
#' @param formula The outcome, as in `y ~ 1`.
#' @param data A data frame without missing values.
#' @param subject,time The names of two columns.
#' @param method `"empirical_bayes"` or `"joint"`.
#' @param passes The number of empirical Bayes passes.
#' @param robust Whether a prior takes the median and MAD of the last estimates, or their mean and SD.
#' @param outliers Whether to `"winsorise"` or `"remove"` estimates outside the bounds.
#' @param quantiles,mads The bounds: two quantiles, and a number of MADs from the median.
#' @return A list with the population's `estimates`. Empirical Bayes adds the `subjects`' estimates, and the
#'   joint fit its `loglik`.
#' @export
subjectDynamics <- function(formula, data, subject, time, method = "empirical_bayes", passes = 2, robust = TRUE,
                            outliers = "winsorise", quantiles = c(0.025, 0.975), mads = 6) {
  method <- match.arg(method, c("empirical_bayes", "joint"))
  panel <- dynamics_panel(eval(formula[[2]], data, environment(formula)), data[[subject]], data[[time]])
  settings <- list(passes = passes, robust = robust, outliers = outliers, quantiles = quantiles, mads = mads)
  found <- dynamics_passes(panel, settings)
  last <- found$passes[[passes]]
  if (method == "joint") {
    start <- dynamics_pack(found$population$centre, diag(found$population$sd), max(last$error, 0.05))
    x <- dynamics_joint_fit(panel, start)
    loglik <- dynamics_settle(panel, x, 2e-6)$loglik - nrow(data) * log(panel$units$outcome)
    fit <- list(estimates = dynamics_joint_report(panel, subject)(x), loglik = loglik)
  } else {
    correlation <- suppressWarnings(cor(apply(last$raw[panel$among, ], 2, dynamics_winsorise, settings)))
    estimates <- dynamics_report(panel, subject, found$population$centre, found$population$sd, correlation, last$error)
    subjects <- dynamics_natural(last$raw, panel$units)
    dimnames(subjects) <- list(names(panel$subjects), dynamics_names)
    fit <- list(estimates = estimates, subjects = subjects, passes = found$passes, units = panel$units)
  }
  structure(fit, class = "subjectDynamics")
}

#' @export
summary.subjectDynamics <- function(object, ...) cbind(estimate = c(object$estimates, loglik = object$loglik))

dynamics_names <- c("drift", "diffusion", "t0_mean", "mean")

dynamics_report <- function(panel, subject, centre, sd, correlation, error) {
  pairs <- which(lower.tri(correlation), arr.ind = TRUE)
  paired <- sprintf("cor(%s,%s)", dynamics_names[pairs[, 2]], dynamics_names[pairs[, 1]])
  names <- c(sprintf("sd(%s)", dynamics_names), paired)
  c(
    keyed("fixed", dynamics_natural(centre, panel$units), dynamics_names),
    keyed("random", c(sd * rep(c(1, panel$units$outcome), each = 2), correlation[pairs]), paste0(subject, ": ", names)),
    "sigma: sigma" = error * panel$units$outcome
  )
}

dynamics_pack <- function(mu, root, error) {
  c(mu, root[lower.tri(root, diag = TRUE)], sqrt(max(error^2 - dynamics_smallest_error^2, 0)))
}

dynamics_joint_report <- function(panel, subject) {
  function(x) {
    p <- dynamics_unpack(x)
    sd <- sqrt(rowSums(p$root^2))
    dynamics_report(panel, subject, p$mu, sd, tcrossprod(p$root / sd), p$error)
  }
}

# The inverse of that report. The covariance may be singular, which chol() refuses.
dynamics_point <- function(values, units) {
  values <- unname(values)
  rates <- c(-values[1] * units$time, values[2] * sqrt(units$time) / units$outcome)
  mu <- c(c(-1, 1) * dynamics_raw(rates), (values[3:4] - c(0, units$level)) / units$outcome)
  left <- diag(4)
  left[lower.tri(left)] <- replace(values[9:14], is.na(values[9:14]), 0)
  left <- (left + t(left) - diag(4)) * tcrossprod(values[5:8] / rep(c(1, units$outcome), each = 2))
  root <- matrix(0, 4, 4)
  for (j in 1:4) {
    if (left[j, j] > 1e-12) root[j:4, j] <- left[j:4, j] / sqrt(left[j, j])
    left <- left - tcrossprod(root[, j])
  }
  dynamics_pack(mu, root, values[15] / units$outcome)
}

# Positive summaries of every pass, which can be compared by ratio and hold no subject's values.
dynamics_extras <- function(fit) {
  values <- unname(fit$estimates)
  levels <- exp(asinh((values[3:4] - c(0, fit$units$level)) / fit$units$outcome))
  by_pass <- lapply(seq_along(fit$passes), function(number) {
    pass <- fit$passes[[number]]
    sizes <- c(pass$prior$sd, sqrt(colMeans(sweep(pass$raw, 2, pass$prior$centre)^2)), sqrt(colMeans(pass$variance)))
    what <- paste(rep(c("prior SD", "RMS departure", "RMS posterior SD"), each = 4), "of", dynamics_names)
    keyed(paste("pass", number), c(sizes, pass$error), c(what, "error"))
  })
  shifted <- setNames(c(levels, 2 + values[9:14]), paste("shifted", names(fit$estimates)[c(3:4, 9:14)]))
  c(shifted, unlist(by_pass))
}

dynamics_reference <- function(script, estimates) {
  scope <- run_steps(script)
  given <- call_arguments(script, scope)
  y <- eval(given$formula[[2]], scope$data, scope)
  time <- scope$data[[given$time]]
  reply <- describe_design(as.numeric(row.names(scope$data)), cbind("(response)" = y, "(time)" = time))
  reply$versions <- package_versions(character())
  reply$notes <- list("R's fit is the plain version in the reference package. ctsem was not run.")
  if (identical(given$method, "joint")) {
    reply$fit <- own_fit(eval(script$call, scope), unclass)
    panel <- dynamics_panel(y, scope$data[[given$subject]], time)
    report <- dynamics_joint_report(panel, given$subject)
    point <- matching_point(estimates, names(report(rep(1, 15))), script$aliases)
    reply$optimum <- dynamics_examine(panel, dynamics_point(point, panel$units), report)
    rescaling <- length(y) * log(panel$units$outcome)
    for (part in c("at_ours", "loglik")) reply$optimum[[part]] <- reply$optimum[[part]] - rescaling
  } else {
    describe <- function(fit) list(estimates = fit$estimates, extras = dynamics_extras(fit))
    reply$fit <- own_fit(eval(script$call, scope), describe)
    if (!is.null(reply$fit$error)) stop(reply$fit$error, call. = FALSE)
    reply$optimum <- reply$fit[c("estimates", "extras")]
    reply$fit$extras <- NULL
  }
  restore_names(reply, script$aliases)
}
