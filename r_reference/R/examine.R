# What every model family's reference is built from.

# R's judgement of a point that is claimed to maximise `loglik`.
#
# `point` is in whatever coordinates suit the likelihood, inside the box `lower`, `upper`, and
# `report(point)` gives the parameters as Python names them ("component: name"). A point on the box
# needs no special care. `noise` is the rounding or quadrature error of `loglik`; a `gradient`
# function makes the Hessian cost 2n calls instead of n^2, even if it covers only the leading coordinates, such
# as the coefficients. Set `ridges` to FALSE when no parameter is claimed to be unidentified, and weak
# directions are then measured as far as rounding allows.
#
# The result has the log-likelihood at the point (`at_ours`), the length of a Newton step from it in
# standard errors (`slope`), and the maximum that R reaches from it: `point`, `loglik`, `estimates`,
# `se` (NA on an edge or where undetermined) and the `covariance` of the coordinates.
examine <- function(loglik, point, lower = -Inf, upper = Inf, report = identity, gradient = NULL, noise = 0,
                    ridges = TRUE) {
  at_ours <- as.numeric(loglik(point))
  if (!is.finite(at_ours)) stop("R's log-likelihood is not finite at the native estimates", call. = FALSE)
  highest <- list(x = point, value = at_ours)
  watched <- function(x) {
    value <- tryCatch(as.numeric(suppressWarnings(loglik(x))), error = function(condition) -Inf)
    if (!is.finite(value)) value <- -Inf
    if (value > highest$value) highest <<- list(x = x, value = value)
    value
  }
  guarded <- function(x) tryCatch(suppressWarnings(gradient(x)), error = function(condition) NA_real_)
  surface <- list(
    f = watched, gradient = if (!is.null(gradient)) guarded, x = point, value = at_ours,
    lower = rep_len(lower, length(point)), upper = rep_len(upper, length(point)),
    drop = max(1e-5, 1e-8 * abs(at_ours), 1e5 * noise)
  )
  worthwhile <- max(1e-6, 1e-10 * abs(at_ours), 10 * noise)
  slope <- NULL
  for (round in 1:5) {
    shape <- local_shape(surface, ridges)
    if (is.null(slope)) slope <- sqrt(sum(shape$slope^2))
    newton <- clamp(surface$x + drop(shape$root %*% shape$slope), surface$lower, surface$upper)
    reached <- watched(newton)
    near <- sum(shape$slope^2) < if (round == 1) 1e-7 else 1e-9
    settled <- near && highest$value < max(reached, surface$value) + worthwhile
    if (settled || round == 5) break
    if (highest$value > reached || sum(shape$slope^2) > 0.01) climb(surface, highest$x, shape)
    surface[c("x", "value")] <- highest
  }
  end <- if (settled && reached > surface$value - worthwhile) list(x = newton, value = reached) else highest
  list(
    at_ours = at_ours, slope = slope, point = end$x, loglik = end$value, estimates = report(end$x),
    se = reported_errors(report, surface$x, shape), covariance = tcrossprod(shape$root)
  )
}

# Runs nlminb for its effect: the watched function remembers the highest point.
climb <- function(surface, start, shape) {
  errors <- sqrt(rowSums(shape$root^2))
  errors[errors == 0] <- pmax(abs(start[errors == 0]), 0.1)
  nlminb(start, function(x) if (anyNA(x)) Inf else -surface$f(x),
    scale = 1 / errors, lower = surface$lower, upper = surface$upper,
    control = list(iter.max = 200, eval.max = 400, rel.tol = 1e-13)
  )
}

# The delta method.
reported_errors <- function(report, x, shape) {
  estimates <- report(x)
  spread <- function(directions, step) {
    changes <- vapply(seq_len(ncol(directions)), function(j) {
      (report(x + step * directions[, j]) - report(x - step * directions[, j])) / (2 * step)
    }, estimates)
    sqrt(rowSums(matrix(changes, length(estimates))^2))
  }
  errors <- spread(shape$root, 1e-6)
  lengths <- sqrt(colSums(shape$flat^2) / max(sum(shape$root^2), 1e-300))
  drift <- spread(shape$flat / rep(pmax(lengths, 1), each = length(x)), 1e-6)
  determined <- is.finite(errors) & is.finite(drift) & errors > 1e-9 * abs(estimates) & drift < 3e-3 * errors
  setNames(ifelse(determined, errors, NA_real_), names(estimates))
}

# Runs R's own fit, as a user would, and `describe`s it: a list of `loglik` and `estimates`, and if R
# prints them `se`, `lower` and `upper`. A failure is a result too.
own_fit <- function(fitting, describe) {
  started <- Sys.time()
  fit <- tryCatch(suppressWarnings(fitting), error = identity)
  seconds <- as.numeric(Sys.time() - started, units = "secs")
  if (inherits(fit, "packageNotFoundError")) stop(fit)
  result <- if (inherits(fit, "error")) list(error = gsub("\\s+", " ", conditionMessage(fit))) else describe(fit)
  c(result, list(seconds = seconds))
}

# Names values as Python does.
keyed <- function(component, values, names = base::names(values)) {
  setNames(as.numeric(values), sprintf("%s: %s", component, as.character(names)))
}

# Two numbers for each column, enough to tell designs apart while holding no row's values: its root
# mean square, and its mean weighted by the sine of the row's position in the caller's table.
describe_design <- function(rows, columns) {
  columns <- as.matrix(columns)
  summaries <- rbind(sqrt(colMeans(columns^2)), colMeans(columns * (1 + sin(rows))))
  design <- lapply(seq_len(ncol(columns)), function(j) unname(summaries[, j]))
  list(rows = I(rows), design = setNames(design, colnames(columns)))
}
