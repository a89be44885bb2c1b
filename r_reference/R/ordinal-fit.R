#' Cumulative-link models with a weighted random effect or constrained partial odds
#'
#' Fits `P(y >= level) = F(intercept + X beta + w u)` by maximum likelihood, for the cases that
#' 'rms' and 'ordinal' cannot. The subject's random effect `u` is integrated out on a fine grid, inside
#' [stats::nlminb()]. The search is local.
#'
#' @param formula The model. Its response is a number or a factor with its levels in order.
#' @param data A data frame without empty cells, such as [most_transitions()] makes.
#' @param link `"logit"`, `"probit"`, `"cloglog"`, `"loglog"` or `"cauchit"`.
#' @param subject,weights,elapsed Names of the columns with the subject, the case weights, and the
#'   time since the subject's first follow-up.
#' @param loading `"none"`, `"flat"`, `"step"`, `"decay"` or a one-sided formula, as in [most_lme()].
#' @param partial A one-sided formula of terms whose effect differs by level.
#' @param constraint `NULL` to let them differ freely; levels at which they have an extra effect; or
#'   numbers named by level, which multiply one extra effect.
#' @param start Starting values of the loading's scales, then `rho`.
#' @return A list of class `mostOrdinal`: `coefficients`, their model-based `se`, `loading` and `logLik`.
#' @examples
#' cows <- most_transitions(transform(Milk, high = findInterval(protein, c(3.2, 3.6))), ~high, "Cow", "Time")
#' most_ordinal(high ~ factor(yprev), cows, subject = "Cow", loading = "step")
#' @export
most_ordinal <- function(formula, data, link = "logit", subject = NULL, loading = "none", partial = NULL,
                         constraint = NULL, weights = NULL, start = NULL, elapsed = "elapsed") {
  model <- ordinal_model(formula, data, link, subject, loading, partial, constraint, weights, elapsed = elapsed)
  rule <- model$rule
  k <- length(model$cuts)
  fixed <- seq_along(model$names)
  shares <- rev(cumsum(rev(rowsum(model$weights, model$y))))
  start <- if (!is.null(start)) rule$from_given(start) else if (length(rule$lower)) rule$scaled(1, rule$start)
  x <- c(qlogis(shares[-1] / shares[1]) / 2 - mean(model$offset), numeric(length(fixed) - k), start)

  # The search moves centred, scaled columns, on which it needs a fraction of the iterations.
  columns <- cbind(model$x, model$z)
  coefficients <- k + seq_len(ncol(columns))
  axes <- diag(length(x))
  axes[cbind(coefficients, coefficients)] <- 1 / apply(columns, 2, sd)
  reach <- cbind(matrix(1, k, ncol(model$x)), model$pattern)
  axes[seq_len(k), coefficients] <- -reach * rep(colMeans(columns) * diag(axes)[coefficients], each = k)
  spacing <- 0.5
  objective <- function(x) {
    value <- -sum(ordinal_grid(model, drop(axes %*% x), spacing)$loglik)
    if (is.finite(value)) value else Inf
  }
  gradient <- function(x) -drop(ordinal_gradient(model, drop(axes %*% x), spacing) %*% axes)
  anywhere <- rep(Inf, length(fixed))
  repeat {
    found <- nlminb(x, objective, gradient,
      lower = c(-anywhere, rule$lower), upper = c(anywhere, rule$upper),
      scale = sqrt(nrow(data)) / 5, control = list(iter.max = 500, eval.max = 1000)
    )
    x <- found$par
    needed <- if (length(rule$lower)) ordinal_spacing(model, drop(axes %*% x), 1e-6) else spacing
    if (needed >= spacing) break
    spacing <- needed
  }
  free <- which(x > c(-anywhere, rule$lower) + 1e-4 & x < c(anywhere, rule$upper) - 1e-4)
  hessian <- optimHess(
    x[free], function(part) objective(replace(x, free, part)), function(part) gradient(replace(x, free, part))[free],
    control = list(ndeps = rep(1e-5, length(free)))
  )
  spectrum <- eigen(hessian, symmetric = TRUE)
  errors <- rep(pmax(spectrum$values, 1e-12)^-0.5, each = length(free))
  root <- axes[fixed, free, drop = FALSE] %*% (spectrum$vectors * errors)
  x <- drop(axes %*% x)
  structure(
    list(
      coefficients = setNames(x[fixed], model$names), se = setNames(sqrt(rowSums(root^2)), model$names),
      loading = rule$report(x[-fixed]), logLik = -found$objective
    ),
    class = "mostOrdinal"
  )
}

#' @export
summary.mostOrdinal <- function(object, ...) {
  coefficients <- cbind(estimate = object$coefficients, se = object$se)
  list(logLik = object$logLik, coefficients = coefficients, loading = object$loading)
}
