#' The linear Markov transition model with a weighted random effect
#'
#' Fits `y = X beta + w u + e` by maximum likelihood, where `X` holds the previous outcome and `w`
#' weights a subject's random effect `u` over time. [nlme::lme()] fits the model for given weights,
#' inside [stats::nlminb()] over the parameters of the weights. The search is local.
#'
#' @param formula The model for the mean.
#' @param data Transitions, as [most_transitions()] makes them.
#' @param subject,lag,elapsed Names of the columns with the subject, the previous outcome, and the
#'   time since the subject's first follow-up.
#' @param loading `"none"`; `"flat"`; `"step"` (1, then `w_inf`); `"decay"`
#'   (`w_inf + (1 - w_inf) rho^elapsed`); `"tied"` (1, then `1 - lambda phi` for the slope `phi` in
#'   the lag); or a one-sided formula of known weights, with a free scale for each column.
#' @param start Starting values of `w_inf`, `rho` and `lambda`, or of the later columns' scales as
#'   multiples of the first's.
#' @return A list of class `mostFit`: `coefficients`, `loading`, `sigma`, `logLik`, and the last `lme` fit.
#' @examples
#' cows <- most_transitions(Milk, ~protein, "Cow", "Time")
#' most_lme(protein ~ yprev + Diet, cows, "Cow", loading = "step")
#' @export
most_lme <- function(formula, data, subject, loading = "decay", start = NULL, lag = "yprev", elapsed = "elapsed") {
  design <- most_design(formula, data, loading, lag, elapsed)
  rule <- design$rule
  # Coefficients that enter the weights cannot be left to lme, so the outer search takes them too.
  outer <- colSums(design$slopes^2) > 0
  shape <- seq_along(rule$start)
  fit_at <- function(parameters) {
    beta <- replace(numeric(length(outer)), outer, parameters[setdiff(seq_along(parameters), shape)])
    rows <- data.frame(
      y = design$y - drop(design$x %*% beta), id = data[[subject]],
      w = rule$weights(rule$scaled(1, parameters[shape]), design$slopes %*% beta)
    )
    rows$x <- design$x[, !outer, drop = FALSE]
    mean <- if (all(outer)) y ~ 0 else y ~ 0 + x
    fit <- if (identical(loading, "none")) {
      gls(mean, rows, method = "ML")
    } else {
      lme(mean, rows, ~ 0 + w | id, method = "ML", control = lmeControl(apVar = FALSE, returnObject = TRUE))
    }
    fit$beta <- setNames(replace(beta, !outer, if (inherits(fit, "gls")) coef(fit) else fixef(fit)), colnames(design$x))
    fit
  }
  best <- c(if (is.null(start)) rule$start else rule$from_given(start, 2), lm.fit(design$x, design$y)$coefficients[outer])
  if (length(best)) {
    free <- rep(Inf, sum(outer))
    best <- nlminb(best, function(parameters) -suppressWarnings(fit_at(parameters))$logLik,
      lower = c(rule$lower[-1], -free), upper = c(rule$upper[-1], free)
    )$par
  }
  fit <- fit_at(unname(best))
  scale <- if (inherits(fit, "lme")) fit$sigma * sqrt(as.matrix(fit$modelStruct$reStruct[[1]])[1])
  values <- rule$report(rule$scaled(scale, unname(best[shape])))
  structure(
    list(coefficients = fit$beta, loading = values, sigma = fit$sigma, logLik = fit$logLik, lme = fit),
    class = "mostFit"
  )
}

#' @export
logLik.mostFit <- function(object, ...) {
  free <- setdiff(names(object$loading), c("s1", "s_inf"))
  df <- length(object$coefficients) + length(free) + 1
  structure(object$logLik, df = df, nobs = object$lme$dims$N, class = "logLik")
}

#' @export
print.mostFit <- function(x, ...) {
  cat("Linear transition model fit by maximum likelihood\n")
  print(unclass(x)[c("logLik", "coefficients", "loading", "sigma")], ...)
  invisible(x)
}

#' @export
summary.mostFit <- function(object, ...) object

most_design <- function(formula, data, loading, lag, elapsed) {
  frame <- model.frame(formula, data)
  x <- model.matrix(formula, frame)
  slopes <- 0 * x
  if (identical(loading, "tied")) {
    moved <- function(by) {
      data[[lag]] <- data[[lag]] + by
      predictors <- delete.response(terms(frame))
      model.matrix(predictors, suppressWarnings(model.frame(predictors, data)))
    }
    step <- 1e-5 * sd(data[[lag]])
    slopes <- (moved(step) - moved(-step)) / (2 * step)
  }
  known <- if (inherits(loading, "formula")) model.matrix(loading, data)
  rule <- loading_rule(if (is.null(known)) loading else "known", data[[elapsed]], known)
  list(x = x, y = as.numeric(model.response(frame)), slopes = slopes, rule = rule)
}

# A loading in coordinates whose scales are signed, so that a standard deviation of 0 is an ordinary point:
# their box, `weights(coordinates, phi)`, `report(coordinates)` and its inverse `coordinates(values)`, and
# `scaled(sigma_u, shape)`, the coordinates for a shape like `start`. `from_given(x, at)` takes in a user's starting values,
# which have rho at that place.
loading_rule <- function(kind, elapsed, known = NULL) {
  signed <- function(x) if (x[1] < 0 || (x[1] == 0 && x[length(x)] < 0)) -x else x
  two_scales <- function(x) {
    scales <- signed(x[1:2])
    c(sigma_u = abs(x[1]), w_inf = scales[2] / abs(x[1]), rho = x[-(1:2)], s1 = abs(x[1]), s_inf = scales[2])
  }
  rule <- switch(kind,
    none = list(weights = function(x, phi) 0, report = function(x) NULL, coordinates = function(values) NULL),
    flat = list(weights = function(x, phi) rep(x, length(elapsed)), report = function(x) c(sigma_u = abs(x))),
    known = list(
      start = rep(0, ncol(known) - 1), weights = function(x, phi) drop(known %*% x),
      report = function(x) setNames(signed(x), c("sigma_u", sprintf("scale[%s]", colnames(known)[-1])))
    ),
    step = list(
      start = 0.5, weights = function(x, phi) decay_weights(elapsed, x[1], x[2], 0), report = two_scales,
      coordinates = function(values) values[c("s1", "s_inf")]
    ),
    decay = {
      # With visits close together in the unit of time, rho is tiny and the likelihood is nothing like a parabola in it.
      # The coordinate is then the decay over a typical gap.
      gaps <- diff(elapsed)
      unit <- min(1, median(gaps[gaps > 0]), na.rm = TRUE)
      elapsed <- elapsed / unit
      largest <- c(Inf, Inf, largest_rho(elapsed))
      from_given <- function(x, at = 3) replace(x, at, x[at]^unit)
      list(
        start = c(0.5, 0.5^(4 / max(elapsed))), lower = c(-Inf, -Inf, 0), upper = largest, from_given = from_given,
        weights = function(x, phi) decay_weights(elapsed, x[1], x[2], x[3]),
        report = function(x) two_scales(replace(x, 3, x[3]^(1 / unit))),
        coordinates = function(values) pmin(from_given(values[c("s1", "s_inf", "rho")]), largest),
        scaled = function(scale, shape) c(scale, scale * shape[1], shape[2])
      )
    },
    tied = list(
      start = 1, weights = function(x, phi) x[1] - x[2] * drop(phi) * (elapsed > 0),
      report = function(x) c(sigma_u = abs(x[1]), lambda = x[2] / x[1]),
      coordinates = function(values) values[["sigma_u"]] * c(1, values[["lambda"]])
    ),
    stop("'loading' must be none, flat, step, decay, tied or a formula", call. = FALSE)
  )
  size <- (kind != "none") + length(rule$start)
  defaults <- list(
    lower = rep(-Inf, size), upper = rep(Inf, size), coordinates = identity, from_given = function(x, at) x,
    scaled = function(scale, shape) scale * c(1, shape)
  )
  utils::modifyList(defaults, rule)
}
