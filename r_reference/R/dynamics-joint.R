# The joint random-effects likelihood of subject-wise dynamics, from the densities of dynamics.R.

# Gauss-Hermite nodes and log weights for two independent standard normal variables, by Golub and Welsch's method.
dynamics_rule <- function(count) {
  jacobi <- outer(seq_len(count), seq_len(count), function(i, j) (abs(i - j) == 1) * sqrt(pmin(i, j)))
  axes <- eigen(jacobi, symmetric = TRUE)
  grid <- as.matrix(expand.grid(seq_len(count), seq_len(count)))
  logs <- matrix(2 * log(abs(axes$vectors[1, grid])), ncol = 2)
  list(nodes = matrix(axes$values[grid], ncol = 2), logs = rowSums(logs))
}

# The joint fit's parameters are mu, the lower triangle of L by columns, and the error SD's excess over its floor.
dynamics_unpack <- function(x) {
  root <- matrix(0, 4, 4)
  root[lower.tri(root, diag = TRUE)] <- x[5:14]
  list(mu = x[1:4], root = root, spread = tcrossprod(root[3:4, 3:4]), error = sqrt(x[15]^2 + dynamics_smallest_error^2))
}

# The derivatives of one log density by the joint parameters, with raw = mu + L z.
dynamics_score <- function(subject, at, raw, z, x, p) {
  weights <- backsolve(at$root, at$white)
  by_covariance <- (tcrossprod(weights) - chol2inv(at$root)) / 2
  process_slope <- -at$process * (1 / at$rate + subject$lag) +
    at$diffusion^2 / at$rate * subject$earlier * exp(-at$rate * (subject$lag + 2 * subject$earlier))
  by_start <- weights * raw[3] + 2 * by_covariance %*% at$design %*% p$spread[, 1]
  by_rate <- sum(by_covariance * process_slope) - sum(by_start * subject$t * at$design[, 1])
  by_diffusion <- 2 * sum(by_covariance * at$process) / at$diffusion
  by_raw <- c(-by_rate * plogis(-raw[1]), by_diffusion * plogis(raw[2]), crossprod(at$design, weights))
  by_root <- cbind(outer(by_raw, z), 0, 0)
  by_root[3:4, 3:4] <- 2 * crossprod(at$design, by_covariance %*% at$design) %*% p$root[3:4, 3:4]
  c(by_raw, by_root[lower.tri(by_root, diag = TRUE)], 2 * x[15] * sum(diag(by_covariance)))
}

# A rule for each subject, placed at the mode and curvature of the first two z at `x`.
dynamics_nodes <- function(panel, x, count) {
  rule <- dynamics_rule(count)
  p <- dynamics_unpack(x)
  lapply(panel$subjects, function(subject) {
    cost <- function(z) {
      raw <- drop(p$mu + p$root[, 1:2] %*% z)
      sum(z^2) / 2 - dynamics_density(subject, raw[1:2], p$error, raw[3:4], p$spread)$value
    }
    mode <- dynamics_optim(c(0, 0), cost, reltol = 1e-6)$par
    stretch <- solve(chol(optimHess(mode, cost)))
    z <- mode + stretch %*% t(rule$nodes)
    list(z = z, logs = rule$logs + log(det(stretch)) + (rowSums(rule$nodes^2) - colSums(z^2)) / 2)
  })
}

# The log-likelihood on those nodes, or its gradient, which is the posterior mean of the score.
dynamics_joint <- function(panel, x, nodes, gradient = FALSE) {
  p <- dynamics_unpack(x)
  parts <- mapply(panel$subjects, nodes, FUN = function(subject, rule) {
    terms <- vapply(seq_along(rule$logs), function(k) {
      raw <- drop(p$mu + p$root[, 1:2] %*% rule$z[, k])
      at <- dynamics_density(subject, raw[1:2], p$error, raw[3:4], p$spread)
      wanted <- gradient && is.finite(at$value)
      c(rule$logs[k] + at$value, if (wanted) dynamics_score(subject, at, raw, rule$z[, k], x, p) else numeric(15))
    }, numeric(16))
    weights <- exp(terms[1, ] - max(terms[1, ]))
    c(max(terms[1, ]) + log(sum(weights)), terms[-1, ] %*% weights / sum(weights))
  })
  if (gradient) rowSums(parts)[-1] else sum(parts[1, ])
}

# Adds nodes until the log-likelihood changes by less than `change` per subject.
dynamics_settle <- function(panel, x, change) {
  value <- Inf
  for (count in c(5, 7, 11, 15, 21, 31, 45)) {
    before <- value
    nodes <- dynamics_nodes(panel, x, count)
    value <- dynamics_joint(panel, x, nodes)
    if (abs(value - before) < change * length(nodes)) break
    previous <- count
  }
  list(nodes = nodes, loglik = value, enough = previous)
}

# The principal axes of the Hessian on a rule of `count` nodes, each one standard error long, and the flat directions.
dynamics_shape <- function(panel, x, count) {
  nodes <- dynamics_nodes(panel, x, count)
  slope <- function(x) dynamics_joint(panel, x, nodes, gradient = TRUE)
  here <- slope(x)
  hessian <- apply(diag(1e-6, 15), 2, function(step) (here - slope(x + step)) / 1e-6)
  axes <- eigen(hessian + t(hessian), symmetric = TRUE)
  curved <- abs(axes$values) > 1e-4
  list(
    root = axes$vectors[, curved] %*% diag(sqrt(2 / abs(axes$values[curved]))),
    flat = axes$vectors[, !curved, drop = FALSE], saddle = axes$values[curved] < 0
  )
}

# optim on a coarse rule that follows the search, then on a settled one in coordinates that make the peak round.
dynamics_joint_fit <- function(panel, x) {
  nodes <- NULL
  coarse <- function(x) {
    tryCatch(-dynamics_joint(panel, x, nodes <<- dynamics_nodes(panel, x, 4)), error = function(condition) Inf)
  }
  control <- list(fnscale = 10 * length(panel$subjects), maxit = 500, reltol = 1e-6)
  x <- optim(x, coarse, function(x) -dynamics_joint(panel, x, nodes, TRUE), method = "BFGS", control = control)$par
  for (round in 1:10) {
    axes <- dynamics_shape(panel, x, 5)$root
    nodes <- dynamics_nodes(panel, x, dynamics_settle(panel, x, 1e-5)$enough)
    at <- function(u) x + drop(axes %*% u)
    found <- dynamics_optim(
      numeric(ncol(axes)), function(u) -dynamics_joint(panel, at(u), nodes),
      function(u) -drop(dynamics_joint(panel, at(u), nodes, TRUE) %*% axes),
      reltol = 1e-10
    )
    x <- at(found$par)
    if (found$convergence == 0 && sum(found$par^2) < 1) {
      return(x)
    }
  }
  stop("optim found no maximum", call. = FALSE)
}

# As `examine`, for a likelihood too slow for it: Newton steps from `x`, and a step off any saddle.
dynamics_examine <- function(panel, x, report) {
  fine <- dynamics_settle(panel, x, 2e-6)
  shape <- dynamics_shape(panel, x, dynamics_settle(panel, x, 1e-4)$enough)
  result <- list(at_ours = fine$loglik, loglik = fine$loglik, se = reported_errors(report, x, shape))
  for (round in 1:5) {
    slopes <- drop(dynamics_joint(panel, x, fine$nodes, gradient = TRUE) %*% shape$root)
    if (round == 1) result$slope <- sqrt(sum(slopes^2))
    step <- drop(shape$root %*% (slopes + 0.1 * shape$saddle)) / max(1, sqrt(sum(slopes^2)))
    value <- dynamics_joint(panel, x + step, fine$nodes)
    if (!isTRUE(value > result$loglik)) break
    x <- x + step
    result$loglik <- value
    if (sum(slopes^2) < 1e-4) break
  }
  c(result, list(estimates = report(x)))
}
