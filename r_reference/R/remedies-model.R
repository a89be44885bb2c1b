# The window and location-scale likelihoods, written plainly. A window is a weighted mean over an explicit list of
# earlier states, and every integral is a sum over one grid that all subjects share. The parameters are the
# coefficients, the loading's coordinates, kappa, a signed sigma_v and log sigma, each where it applies.

remedy_model <- function(formula, data, family, subject, loading = "decay", window = "none", volatility = FALSE,
                         partial = NULL, constraint = NULL, weights = NULL, cluster = NULL, lag = "yprev",
                         elapsed = "elapsed") {
  linear <- identical(family, "gaussian")
  model <- if (linear) {
    most_design(formula, data, loading, lag, elapsed)
  } else {
    ordinal_model(formula, data, family, subject, loading, partial, constraint, weights, cluster, elapsed)
  }
  if (linear) model$names <- colnames(model$x)
  model$id <- match(data[[subject]], unique(data[[subject]]))
  model$linear <- linear
  counts <- c(length(model$names), length(model$rule$lower), window != "none", volatility, linear)
  model$part <- rep(c("fixed", "loading", "kappa", "sigma_v", "sigma"), counts)
  model$lower <- replace(ifelse(model$part == "kappa", 0, -Inf), model$part == "loading", model$rule$lower)
  model$upper <- replace(ifelse(model$part == "kappa", 1, Inf), model$part == "loading", model$rule$upper)
  main <- remedy_columns(formula, data, window, lag, !linear)
  differing <- if (!is.null(partial)) remedy_columns(partial, data, window, lag, TRUE)
  known <- if (inherits(loading, "formula")) remedy_columns(loading, data, window, lag, FALSE)
  model$at_kappa <- remember(function(kappa) {
    columns <- main(kappa)
    changes <- list(x = columns[, colnames(model$x), drop = FALSE], offset = columns[, "(offset)"])
    if (!is.null(differing)) {
      sources <- sub(":(y>=[^:]*|f\\(y\\))$", "", colnames(model$z))
      changes$z <- structure(differing(kappa)[, sources, drop = FALSE], dimnames = dimnames(model$z))
    }
    if (!is.null(known)) changes$rule <- loading_rule("known", NULL, known(kappa)[, -1, drop = FALSE])
    changes
  })
  model
}

# A function of kappa that gives a formula's offset and columns, with levels and bases as they are at one lag.
remedy_columns <- function(formula, data, window, lag, intercept) {
  frame <- model.frame(formula, data)
  layout <- delete.response(terms(frame))
  if (intercept) attr(layout, "intercept") <- 1L
  codings <- attr(model.matrix(layout, frame), "contrasts")
  levels <- .getXlevels(layout, frame)
  columns <- function(rows) {
    built <- suppressWarnings(model.frame(layout, rows, xlev = levels))
    offset <- if (is.null(model.offset(built))) 0 else model.offset(built)
    cbind("(offset)" = offset, model.matrix(layout, built, contrasts.arg = codings))
  }
  if (window == "none") {
    plain <- columns(data)
    return(function(kappa) plain)
  }
  pairs <- data.frame(
    row = rep(seq_len(nrow(data)), lengths(data$.ages)), state = unlist(data$.states), age = unlist(data$.ages)
  )
  if (window == "states") pairs <- pairs[as.character(pairs$state) %in% as.character(data[[lag]]), ]
  mean_of <- function(values, kappa) {
    rowsum(kappa^pairs$age * values, pairs$row) / drop(rowsum(kappa^pairs$age, pairs$row))
  }
  if (window == "numbers") {
    return(function(kappa) columns(replace(data, lag, list(drop(mean_of(pairs$state, kappa))))))
  }
  earlier <- data[pairs$row, , drop = FALSE]
  earlier[[lag]][] <- pairs$state
  each <- columns(earlier)
  function(kappa) mean_of(each, kappa)
}

remedy_at <- function(model, x) {
  changes <- model$at_kappa(sum(x[model$part == "kappa"]))
  replace(model, names(changes), changes)
}

# Each row's residual and weight of u, or its two arguments of F and that weight.
remedy_rows <- function(model, x) {
  x <- unname(x)
  model <- remedy_at(model, x)
  if (!model$linear) {
    at <- ordinal_arguments(model, x[model$part %in% c("fixed", "loading")])
    return(cbind(at$upper, at$lower, at$w))
  }
  beta <- x[model$part == "fixed"]
  w <- model$rule$weights(x[model$part == "loading"], model$slopes %*% beta)
  cbind(model$y - model$offset - drop(model$x %*% beta), w)
}

# `grid` holds the spacings for u and for the standard log scale z, and how far z reaches. The result has `loglik` by
# subject, or by row if the rows are independent, and with `slopes` each row's derivatives in its `remedy_rows`.
remedy_sum <- function(model, x, grid, slopes = FALSE) {
  rows <- remedy_rows(model, x)
  line <- function(spacing, reach) spacing * seq(-ceiling(reach / spacing), ceiling(reach / spacing))
  z <- if ("sigma_v" %in% model$part) line(grid[2], grid[3]) else 0
  scales <- exp(sum(x[model$part == "sigma_v"]) * z)
  if (model$linear) {
    given <- remedy_normal(rows, model$id, (exp(x[[length(x)]]) * scales)^2)
  } else {
    nodes <- line(grid[1], 7)
    nodes <- matrix(nodes, max(model$id), length(nodes), byrow = TRUE)
    log_weights <- dnorm(nodes, log = TRUE) + log(grid[1])
    found <- lapply(scales, function(scale) remedy_ordinal(model, rows / scale, nodes, log_weights, slopes))
    given <- do.call(cbind, lapply(found, `[[`, "loglik"))
    if (length(z) > 1 && is.null(model$subject)) given <- rowsum(given, model$id)
  }
  if (length(z) == 1) {
    return(list(loglik = drop(given), slopes = if (slopes) found[[1]]$slopes))
  }
  joint <- replace(given, is.na(given), -Inf) + rep(dnorm(z, log = TRUE) + log(grid[2]), each = nrow(given))
  top <- joint[cbind(seq_len(nrow(joint)), max.col(joint, "first"))]
  loglik <- top + log(rowSums(exp(joint - top)))
  if (!slopes) {
    return(list(loglik = loglik))
  }
  posterior <- exp(joint - loglik)[model$id, , drop = FALSE]
  each <- lapply(seq_along(z), function(j) found[[j]]$slopes * posterior[, j] / scales[j])
  finite <- replace(rows, !is.finite(rows), 0)
  list(loglik = loglik, slopes = Reduce(`+`, each), by_sigma_v = -sum(z * vapply(each, function(s) sum(s * finite), 0)))
}

# Each subject's normal log-density at each residual variance. Its covariance has the eigenvalue variance + w'w along
# w, and the variance itself in every other direction.
remedy_normal <- function(rows, id, variances) {
  total <- function(values) drop(rowsum(values, id))
  size <- total(rows[, 2]^2)
  along <- ifelse(size > 0, total(rows[, 1] * rows[, 2])^2 / size, 0)
  first <- outer(size, variances, "+")
  across <- outer(tabulate(id) - 1, log(2 * pi * variances)) + outer(pmax(total(rows[, 1]^2) - along, 0), 1 / variances)
  -(log(2 * pi * first) + along / first + across) / 2
}

remedy_ordinal <- function(model, rows, nodes, log_weights, slopes) {
  found <- ordinal_sum(model, list(upper = rows[, 1], lower = rows[, 2], w = rows[, 3]), nodes, log_weights)
  if (!slopes) {
    return(found["loglik"])
  }
  ratio <- found$share / found$p
  ratio[!is.finite(ratio)] <- 0
  upper <- as.matrix(model$link$d(found$upper) * ratio)
  lower <- as.matrix(-model$link$d(found$lower) * ratio)
  by_weight <- if (is.null(model$subject)) 0 else rowSums((upper + lower) * found$u)
  list(loglik = found$loglik, slopes = cbind(rowSums(upper), rowSums(lower), by_weight))
}

# The derivatives of `remedy_rows`, stacked, by differences: a column for each parameter.
remedy_jacobian <- function(model, x) {
  vapply(seq_along(x), function(j) {
    step <- 1e-6 * max(abs(x[[j]]), if (model$part[j] == "fixed") 1 else 0.01) * (seq_along(x) == j)
    ends <- cbind(pmin(x + step, model$upper), pmax(x - step, model$lower))
    change <- (remedy_rows(model, ends[, 1]) - remedy_rows(model, ends[, 2])) / (ends[j, 1] - ends[j, 2])
    c(replace(change, !is.finite(change), 0))
  }, numeric(length(model$id) * (3 - model$linear)))
}

# The ordinal model's gradient. The linear one is cheap enough to do without.
remedy_gradient <- function(model, x, grid) {
  found <- remedy_sum(model, x, grid, slopes = TRUE)
  replace(drop(c(found$slopes) %*% remedy_jacobian(model, x)), model$part == "sigma_v", found$by_sigma_v)
}

# The coarsest grid that a finer and a wider one confirm at `x`.
remedy_grid <- function(model, x, tolerance = 1e-6, grid = c(0.7, 0.7, 6.3)) {
  values <- remedy_sum(model, x, grid)$loglik
  for (j in c(3, 2, 1)[c(rep("sigma_v" %in% model$part, 2), !is.null(model$subject))]) {
    for (round in 1:12) {
      finer <- replace(grid, j, grid[j] * c(0.75, 0.75, 1.4)[j])
      found <- remedy_sum(model, x, finer)$loglik
      if (!isTRUE(sum(abs(found - values)) > tolerance)) break
      grid <- finer
      values <- found
    }
  }
  grid
}

remedy_report <- function(model, x) {
  x <- unname(x)
  own <- function(part) x[model$part == part]
  c(
    keyed("fixed", own("fixed"), model$names), keyed("loading", model$rule$report(own("loading"))),
    "memory: kappa" = own("kappa"), "volatility: sigma_v" = abs(own("sigma_v")), "sigma: sigma" = exp(own("sigma"))
  )
}
