#' Correlation that depends on lag and midpoint
#'
#' Correlation structures for [nlme::gls()] and [nlme::lme()], after Frank Harrell's work on
#' correlation in longitudinal data. For two times of one subject, let `L` be the distance between
#' them and `m` their midpoint.
#'
#' | Structure | Correlation | `value` |
#' | --- | --- | --- |
#' | `corFloorExp` | `k + (1 - k) exp(-exp(a + b m) L)` | logit of `k`, `a`, `b` |
#' | `corExpNonIso` | `exp(-exp(a + b m) L)` | `a`, `b` |
#' | `corLinTime` | `tanh(k + a L + b m)` | `k`, `a`, `b` |
#'
#' A matrix so made need not be positive definite. When its smallest eigenvalue is at most 1e-6, the
#' eigenvalues are raised to 1e-6, and the matrix is rebuilt and rescaled to a unit diagonal.
#'
#' @param value Starting values, on the unconstrained scale shown in the table.
#' @param form A one-sided formula `~ time` or `~ time | group`. With `~ 1`, a row's position in its
#'   group stands for time.
#' @param fixed `TRUE` holds every parameter at `value`. A named vector or list, such as `c(b = 0)`,
#'   holds those parameters at the values given, which are on the natural scale (`k` itself, not
#'   its logit).
#' @return A `corStruct`. `coef(x, unconstrained = FALSE)` gives its free parameters on the natural
#'   scale, and with `allCoef = TRUE` the held ones too.
#' @examples
#' fit <- gls(follicles ~ sin(2 * pi * Time), Ovary, corFloorExp(form = ~ Time | Mare))
#' intervals(fit)
#' update(fit, correlation = corFloorExp(form = ~ Time | Mare, fixed = c(b = 0)))
#' @export
corFloorExp <- function(value = c(0, 0, 0), form = ~1, fixed = FALSE) {
  lag_midpoint_structure("corFloorExp", value, form, fixed)
}

#' @rdname corFloorExp
#' @export
corExpNonIso <- function(value = c(0, 0), form = ~1, fixed = FALSE) {
  lag_midpoint_structure("corExpNonIso", value, form, fixed)
}

#' @rdname corFloorExp
#' @export
corLinTime <- function(value = c(0, 0, 0), form = ~1, fixed = FALSE) {
  lag_midpoint_structure("corLinTime", value, form, fixed)
}

lag_midpoint_kinds <- list(
  corFloorExp = list(
    title = "Exponential decay to a floor",
    logit = c(k = TRUE, a = FALSE, b = FALSE),
    correlation = function(lag, midpoint, k, a, b) k + (1 - k) * exp(-exp(a + b * midpoint) * lag)
  ),
  corExpNonIso = list(
    title = "Exponential decay at a changing rate",
    logit = c(a = FALSE, b = FALSE),
    correlation = function(lag, midpoint, a, b) exp(-exp(a + b * midpoint) * lag)
  ),
  corLinTime = list(
    title = "Linear in lag and midpoint on Fisher's scale",
    logit = c(k = FALSE, a = FALSE, b = FALSE),
    correlation = function(lag, midpoint, k, a, b) tanh(k + a * lag + b * midpoint)
  )
)

kind_of <- function(object) lag_midpoint_kinds[[attr(object, "kind")]]

lag_midpoint_structure <- function(kind, value, form, fixed) {
  logit <- lag_midpoint_kinds[[kind]]$logit
  parameters <- paste(names(logit), collapse = ", ")
  if (!is.numeric(value) || length(value) != length(logit) || anyNA(value)) {
    stop("'value' of ", kind, " needs one number for each of ", parameters, call. = FALSE)
  }
  value <- setNames(as.numeric(value), names(logit))
  held <- setNames(rep(isTRUE(fixed), length(value)), names(value))
  if (!isTRUE(fixed) && !isFALSE(fixed)) {
    fixed <- unlist(fixed)
    if (!is.numeric(fixed) || anyNA(fixed) || is.null(names(fixed)) || !all(names(fixed) %in% names(value))) {
      stop("'fixed' must be TRUE, FALSE, or numbers named among ", parameters, call. = FALSE)
    }
    bounded <- logit[names(fixed)]
    if (any(fixed[bounded] < 0 | fixed[bounded] >= 1)) {
      stop("'k' must be at least 0 and below 1", call. = FALSE)
    }
    fixed[bounded] <- qlogis(fixed[bounded])
    value[names(fixed)] <- fixed
    held[names(fixed)] <- TRUE
  }
  structure(
    unname(value),
    formula = form, kind = kind, held = unname(held), fixed = all(held),
    class = c(kind, "corLagMidpoint", "corStruct")
  )
}

guard_correlation <- function(correlation, least = 1e-6) {
  if (min(eigen(correlation, symmetric = TRUE, only.values = TRUE)$values) > least) {
    return(correlation)
  }
  spectrum <- eigen(correlation, symmetric = TRUE)
  cov2cor(spectrum$vectors %*% (pmax(spectrum$values, least) * t(spectrum$vectors)))
}

#' @export
corMatrix.corLagMidpoint <- function(object, covariate = getCovariate(object), corr = TRUE, ...) {
  if (!corr) {
    return(NextMethod())
  }
  parameters <- as.list(coef(object, unconstrained = FALSE, allCoef = TRUE))
  correlation_at <- kind_of(object)$correlation
  one_group <- function(time) {
    pairs <- list(lag = abs(outer(time, time, "-")), midpoint = outer(time, time, "+") / 2)
    correlation <- do.call(correlation_at, c(pairs, parameters))
    diag(correlation) <- 1
    guard_correlation(correlation)
  }
  if (is.list(covariate)) lapply(covariate, one_group) else one_group(covariate)
}

#' @export
coef.corLagMidpoint <- function(object, unconstrained = TRUE, allCoef = FALSE, ...) {
  logit <- kind_of(object)$logit
  value <- setNames(as.vector(object), names(logit))
  if (!unconstrained) {
    value[logit] <- plogis(value[logit])
    allCoef <- allCoef || attr(object, "fixed")
  }
  if (allCoef) value else value[!attr(object, "held")]
}

#' @export
`coef<-.corLagMidpoint` <- function(object, ..., value) {
  free <- !attr(object, "held")
  if (length(value) != sum(free)) {
    stop("this structure has ", sum(free), " free parameters, not ", length(value), call. = FALSE)
  }
  object[free] <- value
  with_factor(object)
}

#' @export
Initialize.corLagMidpoint <- function(object, data, ...) {
  object <- NextMethod()
  times <- getCovariate(object)
  if (!is.list(times)) times <- list(all = times)
  if (!all(vapply(times, function(time) is.numeric(time) && all(is.finite(time)), NA))) {
    stop("the time of ", attr(object, "kind"), " must be finite numbers", call. = FALSE)
  }
  for (group in which(vapply(times, anyDuplicated, 0L) > 0)) {
    time <- times[[group]]
    stop("group ", names(times)[group], " has two rows at time ", time[anyDuplicated(time)], call. = FALSE)
  }
  with_factor(object)
}

# nlme reads the factor and the log-determinant from these attributes.
with_factor <- function(object) {
  attr(object, "factor") <- NULL
  factor <- corFactor(object)
  attr(object, "factor") <- factor
  attr(object, "logDet") <- -attr(factor, "logDet")
  object
}

#' @export
summary.corLagMidpoint <- function(object, structName = kind_of(object)$title, ...) {
  held <- coef(object, unconstrained = FALSE, allCoef = TRUE)[attr(object, "held")]
  if (length(held)) {
    structName <- paste0(structName, " (held: ", paste(names(held), "=", format(held), collapse = ", "), ")")
  }
  NextMethod(structName = structName)
}
