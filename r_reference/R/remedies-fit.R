#' Each visit's earlier states
#'
#' Adds what the window model remembers. Call it before [most_transitions()], which drops rows
#' whose states a window still holds.
#'
#' @inheritParams most_transitions
#' @return `data` with two list columns: `.states`, the known states up to the previous one, and
#'   `.ages`, how long before the previous one each was seen. With `previous`, `data` needs a
#'   column `gap`, the time since that state.
#' @examples
#' most_history(Milk, ~protein, "Cow", "Time")$.states[1:3]
#' @export
most_history <- function(data, y, subject, time, previous = NULL) {
  data <- as.data.frame(data)
  states <- if (is.null(previous)) eval(y[[2]], data, environment(y)) else data[[previous]]
  states <- if (is.factor(states)) as.character(states) else as.numeric(states)
  seen <- if (is.null(previous)) data[[time]] else data[[time]] - data[["gap"]]
  placed <- which(complete.cases(data[c(subject, time)]))
  earlier <- vector("list", nrow(data))
  for (rows in split(placed, match(data[[subject]], data[[subject]])[placed])) {
    rows <- rows[order(data[[time]][rows])]
    for (j in seq_along(rows)) earlier[[rows[j]]] <- rows[seq_len(j - is.null(previous))]
  }
  data$.states <- I(lapply(earlier, function(rows) states[rows][!is.na(states[rows])]))
  ages <- function(rows) as.numeric(seen[rows[length(rows)]] - seen[rows])[!is.na(states[rows])]
  data$.ages <- I(lapply(earlier, ages))
  data
}

#' Transition models with a window or a subject's own volatility
#'
#' Fits the models of [most_lme()] and [most_ordinal()] by maximum likelihood, with the lag replaced
#' by a mean of all earlier states with weights `kappa^age`, or with each subject's residual scale
#' multiplied by `exp(v)` for a normal `v` with SD `sigma_v`, or both. The search is local.
#'
#' @inheritParams most_ordinal
#' @param family `"gaussian"`, or the link of an ordinal outcome.
#' @param data Transitions, from [most_history()] if there is a window, then [most_transitions()].
#' @param loading As in [most_lme()].
#' @param window `"none"`; `"numbers"`, to put the mean of the states into the formula; or
#'   `"states"`, to take the mean of the formula's columns over the states.
#' @param volatility Whether subjects differ in their residual scale.
#' @param lag The name of the column with the previous state.
#' @param start Starting values of the loading's scales and `rho`, then `kappa` and `sigma_v`.
#' @return A list of class `mostRemedy`: `estimates` and `logLik`.
#' @examples
#' cows <- most_transitions(most_history(Milk, ~protein, "Cow", "Time"), ~protein, "Cow", "Time")
#' most_remedy(protein ~ yprev, cows, "gaussian", "Cow", "none", window = "numbers")
#' @export
most_remedy <- function(formula, data, family, subject, loading = "decay", window = "none", volatility = FALSE,
                        partial = NULL, constraint = NULL, weights = NULL, start = NULL, lag = "yprev",
                        elapsed = "elapsed") {
  model <- remedy_model(
    formula, data, family, subject, loading, window, volatility, partial, constraint, weights, NULL, lag, elapsed
  )
  x <- remedy_start(model, start)
  fixed <- model$part == "fixed"
  unit <- if (model$linear) exp(x[length(x)]) else 2
  # The search moves along axes on which the information is near the identity.
  sizes <- rep(3 / sqrt(nrow(data)), length(x))
  scales <- which(model$part == "loading" & !is.finite(model$lower))
  sizes[scales] <- sizes[scales] * unit
  axes <- diag(sizes, length(x))
  axes[fixed, fixed] <- unit * solve(qr.R(qr(remedy_jacobian(model, x)[, fixed, drop = FALSE], tol = 0)))
  point <- function(along) pmin(pmax(x + drop(axes %*% along), model$lower), model$upper)
  grid <- c(0.7, 0.7, 6.3)
  objective <- function(along) {
    value <- -sum(remedy_sum(model, point(along), grid)$loglik)
    if (is.finite(value)) value else Inf
  }
  gradient <- if (!model$linear) function(along) -drop(remedy_gradient(model, point(along), grid) %*% axes)
  repeat {
    found <- nlminb(0 * x, objective, gradient,
      lower = (model$lower - x) / sizes, upper = (model$upper - x) / sizes,
      control = list(iter.max = 500, eval.max = 1000)
    )
    x <- point(found$par)
    needed <- remedy_grid(model, x, 1e-5, grid)
    if (identical(needed, grid)) break
    grid <- needed
  }
  structure(list(estimates = remedy_report(model, x), logLik = -found$objective), class = "mostRemedy")
}

remedy_start <- function(model, start) {
  x <- ifelse(model$part %in% c("kappa", "sigma_v"), 0.25, 0)
  scale <- 1
  if (model$linear) {
    plain <- lm.fit(model$x, model$y - remedy_at(model, x)$offset)
    scale <- sqrt(mean(plain$residuals^2)) / 2
    x[model$part %in% c("fixed", "sigma")] <- c(plain$coefficients, log(2 * scale))
  } else {
    shares <- rev(cumsum(rev(rowsum(model$weights, model$y))))
    x[seq_along(model$cuts)] <- qlogis(shares[-1] / shares[1]) / 2 - mean(model$offset)
  }
  if ("loading" %in% model$part) x[model$part == "loading"] <- model$rule$scaled(scale, model$rule$start)
  if (!is.null(start)) x[model$part %in% c("loading", "kappa", "sigma_v")] <- model$rule$from_given(start)
  x
}

#' @export
logLik.mostRemedy <- function(object, ...) {
  free <- setdiff(names(object$estimates), c("loading: s1", "loading: s_inf"))
  structure(object$logLik, df = length(free), class = "logLik")
}

#' @export
summary.mostRemedy <- function(object, ...) list(logLik = object$logLik, estimates = cbind(estimate = object$estimates))

# The reference: the plain likelihood is examined at the native estimates, and `most_remedy` searches for itself.
remedy_reference <- function(script, model, estimates, ridges) {
  scope <- run_steps(script)
  model <- eval(model, scope)
  report <- function(x) remedy_report(model, x)
  names <- names(report(rep(1, length(model$part))))
  given <- matching_point(estimates, names, script$aliases)
  at <- remedy_at(model, (model$part == "kappa") * sum(given[names == "memory: kappa"]))
  columns <- if (model$linear) {
    cbind(at$x, "(response)" = at$y - at$offset)
  } else {
    cbind(at$x, at$z, "(response)" = at$y, "(offset)" = at$offset, "(weights)" = at$weights)
  }
  reply <- describe_design(as.numeric(row.names(scope$data)), columns)
  reply$versions <- package_versions("stats")
  if (is.null(given)) {
    return(restore_names(c(reply, list(optimum = unexamined(names))), script$aliases))
  }
  own <- function(component) given[startsWith(names, paste0(component, ": "))]
  loading <- own("loading")
  loading <- setNames(replace(loading, !is.finite(loading), 0), sub("loading: ", "", names(loading)))
  point <- unname(c(own("fixed"), model$rule$coordinates(loading), own("memory"), own("volatility"), log(own("sigma"))))
  grid <- remedy_grid(model, point)
  pieces <- function(x) remedy_sum(model, x, grid)$loglik
  gradient <- if (!model$linear) function(x) remedy_gradient(model, x, grid)
  loglik <- function(x) sum(pieces(x))
  reply$optimum <- examine(loglik, point, model$lower, model$upper, report, gradient, ridges = ridges)
  if (!is.null(model$cluster)) {
    robust <- remedy_sandwich(model, pieces, point, reply$optimum$covariance)
    reply$optimum$se <- ifelse(is.na(reply$optimum$se), NA, reported_errors(report, point, robust))
  }
  reply$fit <- own_fit(eval(script$call, scope), function(fit) list(loglik = fit$logLik, estimates = fit$estimates))
  restore_names(reply, script$aliases)
}

# Each cluster's influence on the estimates, as the root of their clustered covariance.
remedy_sandwich <- function(model, pieces, point, covariance) {
  cluster <- if (length(pieces(point)) == length(model$id)) model$cluster else model$cluster[!duplicated(model$id)]
  scores <- vapply(seq_along(point), function(j) {
    step <- 1e-4 * sqrt(covariance[j, j]) * (seq_along(point) == j)
    ends <- cbind(pmin(point + step, model$upper), pmax(point - step, model$lower))
    drop(rowsum(pieces(ends[, 1]) - pieces(ends[, 2]), cluster)) / max(ends[j, 1] - ends[j, 2], 1e-300)
  }, numeric(max(cluster)))
  list(root = covariance %*% t(scores), flat = covariance[, 0, drop = FALSE])
}
