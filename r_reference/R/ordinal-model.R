# The cumulative-link likelihood, written plainly: P(y >= level) = F(intercept + x'beta + partial terms + w u).
# Its parameters are the intercepts, the coefficients, the partial coefficients and the loading's coordinates.

# F, 1 - F, the density, and the derivative of the density's log.
ordinal_link <- function(name) {
  symmetric <- function(p, d, score) list(p = p, s = function(z) p(-z), d = d, score = score)
  gumbel <- list(
    p = function(z) -expm1(-exp(z)), s = function(z) exp(-exp(z)),
    d = function(z) exp(pmin(z, 700) - exp(z)), score = function(z) 1 - exp(z)
  )
  switch(name,
    logit = symmetric(function(z) 1 / (1 + exp(-z)), dlogis, function(z) -tanh(z / 2)),
    probit = symmetric(pnorm, dnorm, function(z) -z),
    cauchit = symmetric(pcauchy, dcauchy, function(z) -2 * z / (1 + z^2)),
    cloglog = gumbel,
    loglog = list(
      p = function(z) gumbel$s(-z), s = function(z) gumbel$p(-z),
      d = function(z) gumbel$d(-z), score = function(z) -gumbel$score(-z)
    ),
    stop("'link' must be logit, probit, cloglog, loglog or cauchit", call. = FALSE)
  )
}

ordinal_model <- function(formula, data, link = "logit", subject = NULL, loading = "none", partial = NULL,
                          constraint = NULL, weights = NULL, cluster = NULL, elapsed = "elapsed") {
  columns <- function(formula) {
    layout <- delete.response(terms(formula))
    attr(layout, "intercept") <- 1L
    model.matrix(layout, data)[, -1, drop = FALSE]
  }
  group <- function(name) if (!is.null(name)) match(data[[name]], unique(data[[name]]))
  frame <- model.frame(formula, data)
  y <- factor(model.response(frame))
  model <- list(
    y = as.integer(y), cuts = paste0("y>=", levels(y)[-1]), x = columns(formula), link = ordinal_link(link),
    offset = if (is.null(model.offset(frame))) 0 else model.offset(frame),
    weights = if (is.null(weights)) rep(1, nrow(data)) else data[[weights]],
    subject = if (!identical(loading, "none")) group(subject), cluster = group(cluster)
  )
  k <- length(model$cuts)
  model$z <- matrix(0, nrow(data), 0)
  model$pattern <- matrix(0, k, 0)
  if (!is.null(partial)) {
    if (is.numeric(constraint)) {
      patterns <- cbind("f(y)" = replace(numeric(k), match(names(constraint), levels(y)[-1]), constraint))
    } else {
      chosen <- is.null(constraint) | levels(y)[-1] %in% constraint
      patterns <- structure(diag(k), dimnames = list(NULL, model$cuts))[, chosen, drop = FALSE]
    }
    z <- columns(partial)
    pairs <- expand.grid(pattern = seq_len(ncol(patterns)), column = colnames(z), stringsAsFactors = FALSE)
    pairs <- pairs[!(ncol(patterns) == k & pairs$pattern == 1 & pairs$column %in% colnames(model$x)), ]
    model$z <- z[, pairs$column, drop = FALSE]
    colnames(model$z) <- paste(pairs$column, colnames(patterns)[pairs$pattern], sep = ":")
    model$pattern <- patterns[, pairs$pattern, drop = FALSE]
  }
  model$names <- c(model$cuts, colnames(model$x), colnames(model$z))
  known <- if (inherits(loading, "formula")) model.matrix(loading, data)
  since <- if (is.null(data[[elapsed]])) numeric(nrow(data)) else data[[elapsed]]
  model$rule <- loading_rule(if (is.null(known)) loading else "known", since, known)
  model
}

# Each row's two arguments of F at u = 0, and its weight of u.
ordinal_arguments <- function(model, x) {
  part <- rep(1:4, c(length(model$cuts), ncol(model$x), ncol(model$z), length(model$rule$lower)))
  x <- unname(x)
  shift <- drop(model$x %*% x[part == 2]) + model$offset
  padded <- model$pattern[c(1, seq_along(model$cuts), 1), , drop = FALSE]
  side <- function(at) {
    differing <- (model$z * padded[at, , drop = FALSE]) %*% x[part == 3]
    unname(c(Inf, x[part == 1], -Inf)[at] + shift + drop(differing))
  }
  coordinates <- x[part == 4]
  list(upper = side(model$y), lower = side(model$y + 1), w = model$rule$weights(coordinates), coordinates = coordinates)
}

ordinal_probability <- function(link, upper, lower) {
  p <- link$p(upper) - link$p(lower)
  high <- which(p < 1e-3 & upper > -lower)
  p[high] <- link$s(lower[high]) - link$s(upper[high])
  pmax(p, 0)
}

# The integral over u as a sum over `nodes`, a matrix with a row for each subject, whose `log_weights` include the
# normal density. Without a random effect each row is a subject, with one node at 0.
ordinal_sum <- function(model, at, nodes = NULL, log_weights = NULL) {
  if (is.null(model$subject)) {
    p <- ordinal_probability(model$link, at$upper, at$lower)
    return(list(loglik = model$weights * log(p), upper = at$upper, lower = at$lower, p = p, share = model$weights))
  }
  u <- nodes[model$subject, , drop = FALSE]
  upper <- at$upper + at$w * u
  lower <- at$lower + at$w * u
  p <- ordinal_probability(model$link, upper, lower)
  joint <- rowsum(model$weights * log(p), model$subject) + log_weights
  top <- joint[cbind(seq_len(nrow(joint)), max.col(joint, "first"))]
  loglik <- top + log(rowSums(exp(joint - top)))
  posterior <- exp(joint - loglik)
  share <- model$weights * posterior[model$subject, , drop = FALSE]
  list(loglik = loglik, upper = upper, lower = lower, p = p, u = u, posterior = posterior, share = share)
}

# The trapezoid rule on a grid that is the same for all subjects and all parameters. It has no nodes to adapt.
ordinal_grid <- function(model, x, spacing) {
  at <- ordinal_arguments(model, x)
  if (is.null(model$subject)) {
    return(ordinal_sum(model, at))
  }
  grid <- spacing * seq(-ceiling(8 / spacing), ceiling(8 / spacing))
  nodes <- matrix(grid, max(model$subject), length(grid), byrow = TRUE)
  ordinal_sum(model, at, nodes, dnorm(nodes, log = TRUE) + log(spacing))
}

# The widest spacing that a finer one confirms at `x`.
ordinal_spacing <- function(model, x, tolerance = 1e-7) {
  spacing <- 0.5
  values <- ordinal_grid(model, x, spacing)$loglik
  while (spacing > 0.005) {
    finer <- ordinal_grid(model, x, 0.7 * spacing)$loglik
    if (!isTRUE(sum(abs(finer - values)) > tolerance)) break
    spacing <- 0.7 * spacing
    values <- finer
  }
  spacing
}

ordinal_gradient <- function(model, x, spacing) {
  found <- ordinal_grid(model, x, spacing)
  ratio <- ifelse(found$p > 0, found$share / found$p, 0)
  upper <- as.matrix(model$link$d(found$upper) * ratio)
  lower <- as.matrix(-model$link$d(found$lower) * ratio)
  by_cut <- function(values, at) rowsum(values, model$y)[at, , drop = FALSE]
  with_one <- cbind(1, model$z)
  k <- length(model$cuts)
  cuts <- by_cut(rowSums(upper) * with_one, -1) + by_cut(rowSums(lower) * with_one, -(k + 1))
  coordinates <- ordinal_arguments(model, x)$coordinates
  by_weight <- if (length(coordinates)) rowSums((upper + lower) * found$u)
  loading <- vapply(seq_along(coordinates), function(j) {
    step <- 1e-6 * max(abs(coordinates[j]), 1e-6) * (seq_along(coordinates) == j)
    ends <- cbind(pmin(coordinates + step, model$rule$upper), pmax(coordinates - step, model$rule$lower))
    sum(by_weight * (model$rule$weights(ends[, 1]) - model$rule$weights(ends[, 2]))) / (ends[j, 1] - ends[j, 2])
  }, 0)
  partial <- colSums(cuts[, -1, drop = FALSE] * model$pattern)
  unname(c(cuts[, 1], crossprod(model$x, rowSums(upper + lower)), partial, loading))
}

# The log-likelihood by integrate(), subject by subject. The grid only says where each integrand's mass is.
ordinal_integrated <- function(model, x, spacing) {
  at <- ordinal_arguments(model, x)
  rough <- ordinal_grid(model, x, spacing)
  grid <- rough$u[1, ]
  centres <- drop(rough$posterior %*% grid)
  widths <- sqrt(pmax(drop(rough$posterior %*% grid^2) - centres^2, spacing^2 / 4))
  rows_of <- split(seq_along(model$y), model$subject)
  sum(vapply(seq_along(rows_of), function(i) {
    rows <- rows_of[[i]]
    integrand <- function(t) {
      u <- centres[i] + widths[i] * t
      shift <- tcrossprod(at$w[rows], u)
      p <- ordinal_probability(model$link, at$upper[rows] + shift, at$lower[rows] + shift)
      exp(colSums(model$weights[rows] * log(p)) + dnorm(u, log = TRUE) - rough$loglik[i])
    }
    ends <- (c(-12, 12) - centres[i]) / widths[i]
    ends <- if (widths[i] < 0.25) c(-Inf, Inf) else ends
    rough$loglik[i] + log(widths[i] * integrate(integrand, ends[1], ends[2], rel.tol = 1e-8, subdivisions = 1000)$value)
  }, 0))
}

# Each subject's log-likelihood as clmm approximates it: `count` Gauss-Hermite nodes at the posterior's mode.
ordinal_hermite <- function(model, x, count) {
  at <- ordinal_arguments(model, x)
  link <- model$link
  total <- function(values) drop(rowsum(model$weights * values, model$subject))
  bend <- function(z) ifelse(is.finite(z), link$d(z) * link$score(z), 0)
  height <- function(u) drop(ordinal_sum(model, at, cbind(u), -u^2 / 2)$loglik)
  mode <- numeric(max(model$subject))
  for (iteration in 1:100) {
    here <- ordinal_sum(model, at, cbind(mode), -mode^2 / 2)
    slope <- (link$d(here$upper) - link$d(here$lower)) / here$p
    curvature <- pmax(1 + total(at$w^2 * (slope^2 - (bend(here$upper) - bend(here$lower)) / here$p)), 0.1)
    step <- (total(at$w * slope) - mode) / curvature
    if (!isTRUE(max(abs(step)) > 1e-11)) break
    while (any(worse <- abs(step) > 1e-3 & !(height(mode + step) >= here$loglik) %in% TRUE)) {
      step[worse] <- step[worse] / 2
    }
    mode <- mode + step
  }
  jacobi <- matrix(0, count, count)
  jacobi[row(jacobi) == col(jacobi) + 1] <- sqrt(seq_len(count - 1))
  rule <- eigen(jacobi, symmetric = TRUE)
  nodes <- mode + outer(curvature^-0.5, rule$values)
  log_weights <- outer(-log(curvature) / 2, log(rule$vectors[1, ]^2) + rule$values^2 / 2, "+") - nodes^2 / 2
  ordinal_sum(model, at, nodes, log_weights)$loglik
}
