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
  spread <- diag(prior$sd[3:4]^2)
  density <- function(i, raw, error) dynamics_density(subjects[[i]], raw, error, prior$centre[3:4], spread)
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
  # A subject can have several peaks. A slow, a middling and a fast drift each start at their best diffusion of a grid.
  starts <- function(i) {
    lapply(c(0.02, 0.2, 2), function(rate) {
      grid <- rbind(-dynamics_raw(rate), dynamics_raw(2^(-4:2)))
      grid[, which.min(apply(grid, 2, cost(i, error)))]
    })
  }
  settle <- function() {
    found <- optim(log(error), profile, slope,
      method = "L-BFGS-B", lower = log(dynamics_smallest_error), upper = 30,
      control = list(factr = 1e3, pgtol = 1e-5, parscale = 0.1)
    )
    error <<- exp(found$par)
    found$value
  }
  # A slightly lower peak can be the higher one once the error SD has moved to suit it.
  overtakes <- function(i, other, best) {
    before <- list(modes = modes, error = error)
    modes[[i]] <<- other
    if (settle() < best - 1e-6) {
      return(TRUE)
    }
    modes <<- before$modes
    error <<- before$error
    FALSE
  }
  repeat {
    best <- settle()
    moved <- FALSE
    for (i in everyone) {
      for (start in starts(i)) {
        other <- dynamics_optim(start, cost(i, error), reltol = 1e-8)
        drop <- other$value - cost(i, error)(modes[[i]])
        if (drop < -1e-6) {
          modes[[i]] <- other$par
          moved <- TRUE
        } else if (!moved && pooled[i] && drop < 5 / sum(pooled) && max(abs(other$par - modes[[i]])) > 0.2) {
          moved <- overtakes(i, other$par, best)
        }
      }
    }
    if (!moved) break
  }
  fits <- vapply(everyone, function(i) {
    levels <- function(raw) {
      at <- density(i, raw, error)
      gain <- backsolve(at$root, at$design %*% spread, transpose = TRUE)
      list(mean = prior$centre[3:4] + drop(crossprod(gain, at$white)), variance = prior$sd[3:4]^2 - colSums(gain^2))
    }
    mode <- modes[[i]]
    changes <- apply(diag(1e-4, 2), 2, function(step) levels(mode + step)$mean - levels(mode - step)$mean)
    slopes <- rbind(diag(2), changes / 2e-4)
    variance <- diag(slopes %*% solve(optimHess(mode, cost(i, error)), t(slopes))) + c(0, 0, levels(mode)$variance)
    c(mode, levels(mode)$mean, variance)
  }, numeric(8))
  list(prior = prior, modes = modes, raw = t(fits[1:4, ]), variance = t(fits[5:8, ]), error = error)
}

dynamics_bounds <- function(x, mads) median(x) + c(-1, 1) * mads * if (mad(x) > 1e-9) mad(x) else Inf

dynamics_outliers <- function(known, values, among, settings) {
  far <- apply(values, 2, function(x) {
    bounds <- dynamics_bounds(x[among], settings$mads)
    x < bounds[1] | x > bounds[2]
  })
  outliers <- known | (among & rowSums(far) > 0)
  if (settings$robust && 2 * sum(outliers) < sum(among)) outliers else known
}

dynamics_winsorise <- function(x, settings) {
  far <- dynamics_bounds(x, settings$mads)
  tails <- quantile(x, settings$quantiles, names = FALSE)
  if (settings$robust) pmin(pmax(x, far[1], tails[1]), far[2], tails[2]) else x
}

dynamics_prior <- function(pass, among, pooled, settings, first) {
  middle <- if (settings$robust) median else mean
  count <- sum(among)
  moments <- vapply(1:4, function(j) {
    x <- pass$raw[among, j]
    clipped <- dynamics_winsorise(x, settings)
    x <- if (settings$outliers == "remove" && sum(clipped == x) >= 3) x[clipped == x] else clipped
    spread <- if (settings$robust) mad(x) else sd(x)
    doubt <- middle(pass$variance[among, j])
    later <- max(spread^2, var(pass$raw[pooled, j])) + doubt * count / (count - 1)
    c(middle(x), if (first) max(spread^2, doubt / count) else later)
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
  outliers <- dynamics_outliers(logical(length(among)), outline, among, settings)
  last <- list(modes = rep(list(c(1, 0)), length(among)), error = dynamics_softplus(-0.5))
  passes <- list()
  for (number in seq_len(settings$passes)) {
    passes[[number]] <- last <- dynamics_pass(panel$subjects, prior, among & !outliers, last$modes, last$error)
    if (number == 1) outliers <- dynamics_outliers(outliers, last$raw, among, settings)
    prior <- dynamics_prior(last, among, among & !outliers, settings, number == 1)
  }
  list(passes = passes, population = prior, outliers = outliers)
}
