# Reading and setting the parameters of nlme's correlation structures on their natural scale.

# nlme's C code takes no infinities, and overflows soon after this.
finite_log <- function(x) clamp(log(clamp(x, 0, Inf)), -700, 700)
finite_logit <- function(x, lower = 0, upper = 1) clamp(finite_log(x - lower) - finite_log(upper - x), -700, 700)

# The partial autocorrelations of an AR (sign 1) or MA (sign -1) polynomial, which are nlme's parameters.
step_down <- function(coefficients, sign) {
  for (k in rev(seq_along(coefficients)[-1])) {
    head <- coefficients[seq_len(k - 1)]
    coefficients[seq_len(k - 1)] <- (head + sign * coefficients[k] * rev(head)) / (1 - coefficients[k]^2)
  }
  coefficients
}

# `labels` are the visits of a corSymm, in order.
correlation_values <- function(object, kind, labels = NULL) {
  values <- if (inherits(object, "corLagMidpoint")) coef(object, FALSE, allCoef = TRUE) else coef(object, FALSE)
  if (kind == "corAR1") names(values) <- "Phi"
  if (kind == "corARMA" && identical(names(values), "Phi")) names(values) <- "Phi1"
  if (kind == "corSymm") {
    pairs <- which(lower.tri(diag(length(labels))), arr.ind = TRUE)
    names(values) <- sprintf("cor(%s,%s)", labels[pairs[, "col"]], labels[pairs[, "row"]])
  }
  keyed("correlation", values)
}

# A part of a model is a list: the parameters' `names`; `coordinates(values)` and its inverse
# `values(coordinates)`; the coordinates' box `lower`, `upper`; and `at(coordinates)`, what nlme needs.
correlation_part <- function(correlation, data, labels, held, estimates) {
  kind <- class(correlation)[1]
  if (is_too_long(correlation, data) && kind %in% c("corAR1", "corCAR1")) {
    return(long_series_part(correlation, data))
  }
  object <- initialise_correlation(correlation, data)
  names <- names(correlation_values(object, kind, labels))
  part <- list(names = names, coordinates = identity, values = identity, lower = -1, upper = 1)
  unconstrained <- function(x) finite_logit(x, part$lower, part$upper)
  if (inherits(object, "corLagMidpoint")) {
    attr(object, "held")[] <- FALSE
    logit <- unname(kind_of(object)$logit)
    part[c("lower", "upper")] <- list(ifelse(logit, 0, -Inf), ifelse(logit, 1, Inf))
    unconstrained <- function(x) replace(x, logit, finite_logit(x[logit]))
  } else if (inherits(object, "corSpatial")) {
    least <- if (kind %in% c("corLin", "corSpher")) attr(object, "minD") else 0
    part[c("lower", "upper")] <- list(c(least, 0)[seq_along(names)], c(Inf, 1)[seq_along(names)])
    part$coordinates <- function(values) pmax(values, part$lower)
    unconstrained <- function(x) c(finite_log(x[1] - least), finite_logit(x[-1]))
  } else if (kind == "corARMA") {
    ar <- seq_along(names) <= attr(object, "p")
    partials <- function(values) c(step_down(values[ar], 1), step_down(values[!ar], -1))
    if (any(names %in% held)) {
      part[c("lower", "upper")] <- list(-Inf, Inf)
      unconstrained <- function(x) 2 * atanh(partials(x))
    } else {
      # nlme cannot solve for the autocorrelations any nearer to a unit root.
      part$coordinates <- function(values) pmin(pmax(partials(values), ar * 1e-7 - 1), 1 - ar * 1e-7)
      part$values <- function(x) coef(replace(object, seq_along(x), unconstrained(x)), FALSE)
    }
  } else if (kind == "corSymm") {
    class(object) <- c("corNatural", "corStruct")
    part$coordinates <- function(values) replace(values, is.na(values), 0)
    if (!any(names %in% held) && is_nearly_singular(unlist(estimates[names]), length(labels))) {
      part[c("lower", "upper", "coordinates", "values")] <- c(-Inf, Inf, angle_coordinates(length(labels)))
      unconstrained <- function(x) finite_logit(part$values(x), -1, 1)
    }
  } else {
    part$lower <- switch(kind, corAR1 = -1, corCAR1 = 0, corCompSymm = attr(object, "inf"))
  }
  part$at <- function(x) {
    coef(object) <- unconstrained(unname(x))
    # nlme factors a matrix that is not positive definite without complaint; chol() does not.
    if (kind == "corSymm") lapply(unique(as_list(corMatrix(object))), chol)
    object
  }
  part
}

is_nearly_singular <- function(correlations, size) {
  length(correlations) == choose(size, 2) && !anyNA(correlations) &&
    min(svd(correlation_root(correlations, size))$d) < 0.01
}

# Each row of a correlation matrix's root as a point on a sphere. A singular matrix is then an ordinary point.
angle_coordinates <- function(size) {
  lower <- lower.tri(diag(size))
  to_angles <- function(values) {
    root <- correlation_root(values, size)
    beyond <- sqrt(root^2 %*% lower)
    atan2(beyond, root)[lower]
  }
  from_angles <- function(x) {
    angles <- replace(0 * diag(size), lower, x)
    root <- cos(angles) * t(apply(cbind(1, sin(angles[, -size, drop = FALSE])), 1, cumprod))
    tcrossprod(root)[lower]
  }
  list(to_angles, from_angles)
}

as_list <- function(x) if (is.list(x)) x else list(x)

# With a nugget, two rows at one place are a sound model, which nlme evaluates but will not set up.
initialise_correlation <- function(correlation, data) {
  form <- getCovariateFormula(correlation)
  if (inherits(correlation, "corSpatial") && attr(correlation, "nugget") && length(all.vars(form))) {
    places <- model.matrix(update(form, ~ . - 1), data)
    distances <- lapply(split(seq_len(nrow(data)), series_of(correlation, data)), function(rows) {
      as.vector(dist(places[rows, , drop = FALSE], attr(correlation, "metric")))
    })
    if (any(unlist(distances) == 0)) {
      distances <- lapply(distances[lengths(distances) > 0], pmax, 1e-15 * max(unlist(distances)))
      attr(correlation, "covariate") <- if (is.null(getGroupsFormula(correlation))) distances[[1]] else distances
    }
  }
  Initialize(correlation, data)
}

series_of <- function(correlation, data) {
  if (is.null(getGroupsFormula(correlation))) factor(rep(1, nrow(data))) else getGroups(correlation, data = data)
}

# nlme factors a dense matrix for each series. Past this, one series of 3,700 rows, a fit takes hours.
is_too_long <- function(correlation, data) {
  nrow(data)^3 > 5e10 && sum(as.numeric(table(series_of(correlation, data)))^3) > 5e10
}

# AR(1) and CAR(1) on series too long for nlme's matrices: each row is regressed on the one before.
long_series_part <- function(correlation, data) {
  series <- series_of(correlation, data)
  form <- getCovariateFormula(correlation)
  time <- if (length(all.vars(form))) eval(form[[2]], data) else seq_len(nrow(data))
  sorted <- order(series, time)
  later <- which(duplicated(series[sorted]))
  pairs <- list(row = sorted[later], before = sorted[later - 1])
  gap <- time[pairs$row] - time[pairs$before]
  list(
    names = "correlation: Phi", coordinates = identity, values = identity,
    lower = if (inherits(correlation, "corAR1")) -1 else 0, upper = 1,
    at = function(x) structure(c(pairs, list(slope = unname(x)^gap)), class = "corLongSeries")
  )
}

#' @export
recalc.corLongSeries <- function(object, conLin, ...) {
  spread <- sqrt(1 - object$slope^2)
  columns <- conLin$Xy
  conLin$Xy[object$row, ] <- (columns[object$row, ] - object$slope * columns[object$before, ]) / spread
  conLin$logLik <- conLin$logLik - sum(log(spread))
  conLin
}
