# The plain reference for subject-wise dynamics: each subject's multivariate normal density, and optim.
# Raw values run drift, diffusion, t0_mean, mean. Everything is computed in the standard units of dynamics_panel.

dynamics_softplus <- function(x) pmax(x, 0) + log1p(exp(-abs(x)))
dynamics_raw <- function(x) x + log(-expm1(-x))
dynamics_smallest_error <- 1e-4

dynamics_panel <- function(y, subject, time) {
  rows <- split(seq_along(y), subject, drop = TRUE)
  rows <- lapply(rows, function(at) at[order(time[at], y[at])])
  gaps <- lapply(rows, function(at) {
    gap <- diff(time[at])
    gap[gap > 4 * .Machine$double.eps * abs(time[at][-1])]
  })
  among <- lengths(gaps) >= 2
  sds <- vapply(rows[among], function(at) sd(y[at]), 0)
  units <- list(
    time = median(unlist(gaps)), outcome = median(sds[sds > 0]),
    level = median(vapply(rows[among], function(at) mean(y[at]), 0))
  )
  subjects <- lapply(rows, function(at) {
    t <- (time[at] - time[at[1]]) / units$time
    list(y = (y[at] - units$level) / units$outcome, t = t, lag = abs(outer(t, t, "-")), earlier = outer(t, t, pmin))
  })
  list(subjects = subjects, among = among, units = units)
}

# Rows of raw values in standard units, on the natural scale in the caller's.
dynamics_natural <- function(raw, units) {
  raw <- matrix(raw, ncol = 4)
  cbind(
    -dynamics_softplus(-raw[, 1]) / units$time, dynamics_softplus(raw[, 2]) * units$outcome / sqrt(units$time),
    raw[, 3] * units$outcome, raw[, 4] * units$outcome + units$level
  )
}

# One subject's log density, given raw drift and diffusion, with t0_mean and mean distributed as N(centre, spread).
dynamics_density <- function(subject, raw, error, centre, spread) {
  rate <- dynamics_softplus(-raw[1])
  diffusion <- dynamics_softplus(raw[2])
  process <- diffusion^2 / (2 * rate) * exp(-rate * subject$lag) * -expm1(-2 * rate * subject$earlier)
  design <- cbind(exp(-rate * subject$t), 1)
  covariance <- process + design %*% spread %*% t(design) + diag(error^2, length(subject$t))
  root <- tryCatch(chol(covariance), error = function(condition) NULL)
  if (is.null(root)) {
    return(list(value = -Inf))
  }
  white <- backsolve(root, subject$y - design %*% centre, transpose = TRUE)
  list(
    value = -sum(log(diag(root))) - sum(white^2) / 2 - length(white) * log(2 * pi) / 2,
    root = root, white = white, design = design, process = process, rate = rate, diffusion = diffusion
  )
}

dynamics_optim <- function(start, objective, gradient = NULL, reltol = 1e-14) {
  control <- list(reltol = reltol, ndeps = rep(1e-4, length(start)), maxit = 1000)
  optim(start, objective, gradient, method = "BFGS", control = control)
}

# One pass: each subject's mode under the prior, and the error SD that suits the pooled subjects best.
dynamics_pass <- function(subjects, prior, pooled, modes, error) {
  density <- function(i, raw, error) dynamics_density(subjects[[i]], raw, error, prior$centre[3:4], diag(prior$sd[3:4]^2))
  cost <- function(i, error) {
    function(raw) -density(i, raw, error)$value + sum(((raw - prior$centre[1:2]) / prior$sd[1:2])^2) / 2
  }
  everyone <- seq_along(subjects)
  total <- function(log_error) {
    sum(vapply(which(pooled), function(i) cost(i, exp(log_error))(modes[[i]]), 0)) +
      ((dynamics_raw(exp(log_error)) + 0.5) / 2)^2 / 2
  }
  profile <- function(log_error) {
    modes <<- lapply(everyone, function(i) dynamics_optim(modes[[i]], cost(i, exp(log_error)))$par)
    total(log_error)
  }
  # At the modes, which optim has just asked for, their own movement does not change the total.
  slope <- function(log_error) (total(log_error + 1e-4) - total(log_error - 1e-4)) / 2e-4
  starts <- list(dynamics_raw(c(0.03, 0.1)) * c(-1, 1), dynamics_raw(c(2, 1.5)) * c(-1, 1))
  repeat {
    found <- optim(log(error), profile, slope,
      method = "L-BFGS-B", lower = log(dynamics_smallest_error), upper = 30,
      control = list(factr = 1e3, pgtol = 1e-5, parscale = 0.1)
    )
    error <- exp(found$par)
    moved <- FALSE
    for (i in everyone) {
      for (start in starts) {
        other <- dynamics_optim(start, cost(i, error), reltol = 1e-8)
        if (other$value < cost(i, error)(modes[[i]]) - 1e-6) {
          modes[[i]] <- other$par
          moved <- TRUE
        }
      }
    }
    if (!moved) break
  }
  fits <- vapply(everyone, function(i) {
    levels <- function(raw) {
      at <- density(i, raw, error)
      gain <- backsolve(at$root, at$design %*% diag(prior$sd[3:4]^2), transpose = TRUE)
      list(mean = prior$centre[3:4] + drop(crossprod(gain, at$white)), variance = prior$sd[3:4]^2 - colSums(gain^2))
    }
    mode <- modes[[i]]
    slopes <- rbind(diag(2), apply(diag(1e-4, 2), 2, function(h) (levels(mode + h)$mean - levels(mode - h)$mean) / 2e-4))
    variance <- diag(slopes %*% solve(optimHess(mode, cost(i, error)), t(slopes))) + c(0, 0, levels(mode)$variance)
    c(mode, levels(mode)$mean, variance)
  }, numeric(8))
  list(prior = prior, modes = modes, raw = t(fits[1:4, ]), variance = t(fits[5:8, ]), error = error)
}

dynamics_bounds <- function(x, mads) median(x) + c(-1, 1) * mads * if (mad(x) > 1e-9) mad(x) else Inf

dynamics_outlying <- function(values, among, settings) {
  far <- apply(values, 2, function(x) {
    bounds <- dynamics_bounds(x[among], settings$mads)
    x < bounds[1] | x > bounds[2]
  })
  settings$robust & among & rowSums(far) > 0
}

dynamics_prior <- function(pass, among, settings, first) {
  middle <- if (settings$robust) median else mean
  count <- sum(among)
  moments <- vapply(1:4, function(j) {
    x <- pass$raw[among, j]
    if (settings$robust) {
      far <- dynamics_bounds(x, settings$mads)
      tails <- quantile(x, settings$quantiles, names = FALSE)
      clipped <- pmin(pmax(x, far[1], tails[1]), far[2], tails[2])
      x <- if (settings$outliers == "remove" && sum(clipped == x) >= 3) x[clipped == x] else clipped
    }
    spread <- if (settings$robust) mad(x) else sd(x)
    doubt <- middle(pass$variance[among, j])
    c(middle(x), if (first) max(spread^2, doubt / count) else spread^2 + doubt * count / (count - 1))
  }, numeric(2))
  list(centre = moments[1, ], sd = sqrt(moments[2, ]))
}

dynamics_passes <- function(panel, settings) {
  among <- panel$among
  outline <- t(vapply(panel$subjects, function(subject) {
    y <- subject$y
    c(y[1] - mean(y), mean(y), log(max(sum(diff(y)^2) / max(length(y) - 1, 1), 1e-16)) / 2)
  }, numeric(3)))
  reach <- apply(outline[among, 1:2], 2, function(x) 5 * sqrt(1 + median(x)^2 + mad(x)^2))
  prior <- list(centre = c(1, 0, 0, 0), sd = c(2.5, 2, reach))
  outliers <- dynamics_outlying(outline, among, settings)
  last <- list(modes = rep(list(c(1, 0)), length(among)), error = dynamics_softplus(-0.5))
  passes <- list()
  for (number in seq_len(settings$passes)) {
    passes[[number]] <- last <- dynamics_pass(panel$subjects, prior, among & !outliers, last$modes, last$error)
    if (number == 1) outliers <- outliers | dynamics_outlying(last$raw, among, settings)
    prior <- dynamics_prior(last, among, settings, number == 1)
  }
  list(passes = passes, population = prior, outliers = outliers)
}

# Gauss-Hermite nodes and log weights for two independent standard normal variables, by Golub and Welsch's method.
dynamics_rule <- function(count) {
  jacobi <- outer(seq_len(count), seq_len(count), function(i, j) (abs(i - j) == 1) * sqrt(pmin(i, j)))
  axes <- eigen(jacobi, symmetric = TRUE)
  grid <- as.matrix(expand.grid(seq_len(count), seq_len(count)))
  list(nodes = matrix(axes$values[grid], ncol = 2), logs = rowSums(matrix(2 * log(abs(axes$vectors[1, grid])), ncol = 2)))
}

# The joint fit's parameters are mu, the lower triangle of L by columns, and the error SD's excess over its floor.
dynamics_unpack <- function(x) {
  root <- matrix(0, 4, 4)
  root[lower.tri(root, diag = TRUE)] <- x[5:14]
  list(mu = x[1:4], root = root, error = sqrt(x[15]^2 + dynamics_smallest_error^2))
}

# The derivatives of one log density by the joint parameters, with raw = mu + L z.
dynamics_score <- function(subject, at, raw, z, x, root) {
  weights <- backsolve(at$root, at$white)
  by_covariance <- (tcrossprod(weights) - chol2inv(at$root)) / 2
  process_slope <- -at$process * (1 / at$rate + subject$lag) +
    at$diffusion^2 / at$rate * subject$earlier * exp(-at$rate * (subject$lag + 2 * subject$earlier))
  by_start <- weights * raw[3] + 2 * by_covariance %*% at$design %*% tcrossprod(root[3:4, 3:4])[, 1]
  by_rate <- sum(by_covariance * process_slope) - sum(by_start * subject$t * at$design[, 1])
  by_diffusion <- 2 * sum(by_covariance * at$process) / at$diffusion
  by_raw <- c(-by_rate * plogis(-raw[1]), by_diffusion * plogis(raw[2]), crossprod(at$design, weights))
  by_root <- cbind(outer(by_raw, z), 0, 0)
  by_root[3:4, 3:4] <- 2 * crossprod(at$design, by_covariance %*% at$design) %*% root[3:4, 3:4]
  c(by_raw, by_root[lower.tri(by_root, diag = TRUE)], 2 * x[15] * sum(diag(by_covariance)))
}

# Minus the joint log-likelihood, by quadrature about each subject's mode. Its gradient is the posterior mean score.
dynamics_joint <- function(panel, x, nodes, gradient = FALSE) {
  rule <- dynamics_rule(nodes)
  p <- dynamics_unpack(x)
  spread <- tcrossprod(p$root[3:4, 3:4])
  parts <- vapply(panel$subjects, function(subject) {
    raw_at <- function(z) drop(p$mu + p$root[, 1:2] %*% z)
    density <- function(raw) dynamics_density(subject, raw[1:2], p$error, raw[3:4], spread)
    cost <- function(z) sum(z^2) / 2 - density(raw_at(z))$value
    mode <- dynamics_optim(c(0, 0), cost, reltol = 1e-8)$par
    stretch <- solve(chol(optimHess(mode, cost)))
    terms <- vapply(seq_along(rule$logs), function(k) {
      z <- drop(mode + stretch %*% rule$nodes[k, ])
      at <- density(raw_at(z))
      score <- if (gradient && is.finite(at$value)) dynamics_score(subject, at, raw_at(z), z, x, p$root) else numeric(15)
      c(rule$logs[k] + at$value + (sum(rule$nodes[k, ]^2) - sum(z^2)) / 2, score)
    }, numeric(16))
    weights <- exp(terms[1, ] - max(terms[1, ]))
    c(max(terms[1, ]) + log(sum(weights) * det(stretch)), terms[-1, ] %*% weights / sum(weights))
  }, numeric(16))
  if (gradient) -rowSums(parts)[-1] else -sum(parts[1, ])
}

# Search on a coarse rule, then polish on the fine one in coordinates that the coarse Hessian makes round.
dynamics_joint_fit <- function(panel, x, nodes) {
  objective <- function(x, nodes) tryCatch(dynamics_joint(panel, x, nodes), error = function(condition) Inf)
  coarse <- function(x) objective(x, 4)
  coarse_slope <- function(x) dynamics_joint(panel, x, 4, gradient = TRUE)
  x <- optim(x, coarse, coarse_slope, method = "BFGS", control = list(fnscale = 10 * length(panel$subjects), maxit = 500))$par
  curvature <- eigen(optimHess(x, coarse, coarse_slope), symmetric = TRUE)
  axes <- curvature$vectors %*% diag(1 / sqrt(pmax(abs(curvature$values), 0.1)))
  found <- dynamics_optim(
    numeric(15), function(u) objective(x + drop(axes %*% u), nodes),
    function(u) drop(dynamics_joint(panel, x + drop(axes %*% u), nodes, gradient = TRUE) %*% axes),
    reltol = 1e-12
  )
  list(x = x + drop(axes %*% found$par), value = found$value, converged = found$convergence == 0)
}
