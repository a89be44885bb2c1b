# Derivatives of a log-likelihood by central differences, with steps fitted to its curvature.
#
# A `surface` is a list: `f`, the function; `x`, the point; `value`, f(x); `lower` and `upper`, the
# box; and `drop`, the fall in f that a step should cause. A drop of 1e-5 is a step of 0.45% of a
# standard error.

# pmin() and pmax() take longer than a small model's likelihood.
clamp <- function(x, lower, upper) {
  x[] <- pmin.int(pmax.int(x, lower), upper)
  x
}

# How many times `direction` fits between the point and the box, forwards and backwards.
room_along <- function(surface, direction) {
  moving <- direction != 0
  down <- ((surface$lower - surface$x) / direction)[moving]
  up <- ((surface$upper - surface$x) / direction)[moving]
  c(min(pmax.int(down, up)), -max(pmin.int(down, up)))
}

# The mean fall and the half difference of f over one step either way. On a `curved` surface the fall
# is extrapolated from two step sizes, which cancels the fourth derivative.
straddle <- function(surface, step) {
  if (isTRUE(surface$curved)) {
    surface$curved <- FALSE
    wide <- straddle(surface, step)
    wide$fall <- (16 * straddle(surface, step / 2)$fall - wide$fall) / 3
    return(wide)
  }
  up <- surface$f(surface$x + step)
  down <- surface$f(surface$x - step)
  list(step = step, fall = surface$value - (up + down) / 2, slope = (up - down) / 2)
}

# A step along `direction` over which f is a concave parabola, or NULL if f is flat or at an edge.
# `patient` lets the step shrink a long way in search of the parabola.
find_step <- function(surface, direction, patient = TRUE) {
  resolution <- surface$drop * 1e-4
  longest <- min(room_along(surface, direction) / 2, 1e14)
  size <- 1
  for (attempt in 1:60) {
    size <- min(size, longest)
    wide <- straddle(surface, size * direction)
    if (!is.finite(wide$fall)) {
      longest <- size / 4
      next
    }
    ratio <- surface$drop / abs(wide$fall)
    if (ratio > 1 / 4 && (ratio < 4 || size == longest)) break
    size <- size * min(max(sqrt(ratio), 1 / 30), 10)
  }
  best <- list(error = 0.05)
  while (is.finite(wide$fall) && wide$fall > resolution) {
    narrow <- straddle(surface, wide$step / 2)
    wide$error <- abs(4 * narrow$fall / wide$fall - 1)
    if (!is.finite(wide$error)) break
    # Richardson's extrapolation: the third derivative would otherwise pass for a slope.
    wide$slope <- (8 * narrow$slope - wide$slope) / 3
    if (wide$error < best$error) best <- wide
    if (wide$error < 3e-5 || (!patient && is.null(best$step))) break
    wide <- narrow
  }
  if (!is.null(best$step)) best
}

# Walks both ways along a direction that has no parabola, so that `f` meets any higher ground there.
walk <- function(surface, direction) {
  room <- pmin(room_along(surface, direction) * 0.999, 1e14)
  for (side in 1:2) {
    size <- 1e-6
    while (size < room[side]) {
      change <- surface$f(surface$x + c(1, -1)[side] * size * direction) - surface$value
      if (!is.finite(change) || abs(change) > 1e-2) break
      size <- size * 3
    }
  }
}

# Minus the Hessian, in units of the steps in `axes`. `known` is its leading block, if that is at hand.
information_along <- function(surface, axes, known = matrix(0, 0, 0)) {
  falls <- vapply(axes, `[[`, 0, "fall")
  information <- diag(2 * falls, length(axes))
  information[seq_len(nrow(known)), seq_len(nrow(known))] <- known
  for (i in setdiff(seq_along(axes), seq_len(nrow(known)))) {
    before <- seq_len(i - 1)
    row <- rep(NA_real_, i - 1)
    if (!is.null(surface$gradient) && i > 1) {
      change <- surface$gradient(surface$x - axes[[i]]$step) - surface$gradient(surface$x + axes[[i]]$step)
      row <- vapply(axes[before], function(axis) sum((axis$step * change[seq_along(axis$step)])[axis$step != 0]) / 2, 0)
    }
    for (j in which(is.na(row))) row[j] <- straddle(surface, axes[[i]]$step + axes[[j]]$step)$fall - falls[i] - falls[j]
    information[i, before] <- information[before, i] <- row
  }
  # A pair of steps can leave the parameter space where neither does alone.
  replace(information, !is.finite(information), 0)
}

steps_of <- function(axes, size) matrix(vapply(axes, `[[`, numeric(size), "step"), size)

# The eigenvalues of the information scaled to a unit diagonal, and each one's combination of steps.
principal_axes <- function(information) {
  if (!length(information)) {
    return(list(values = numeric(0), vectors = information))
  }
  scale <- 1 / sqrt(diag(information))
  spectrum <- eigen(information * tcrossprod(scale), symmetric = TRUE)
  list(values = spectrum$values, vectors = spectrum$vectors * scale)
}

# The local shape of f: `root`, whose columns are one standard error long and uncorrelated; `slope`,
# the derivative along each of them; and `flat`, the directions that mix parameters and change nothing.
# `ridges` says that such directions are expected, so that a very weak one that bends is taken for one.
local_shape <- function(surface, ridges) {
  size <- length(surface$x)
  axes <- lapply(seq_len(size), function(i) {
    direction <- replace(numeric(size), i, 1e-3 * if (surface$x[i] == 0) 1e-3 else abs(surface$x[i]))
    axis <- find_step(surface, direction)
    if (is.null(axis)) walk(surface, replace(direction, i, max(direction[i], 1e-6)))
    axis
  })
  axes <- Filter(Negate(is.null), axes)
  first <- principal_axes(information_along(surface, axes))
  # From here on the steps mix all coordinates, so a gradient in some of them is of no use.
  if (!is.null(surface$gradient) && length(surface$gradient(surface$x)) < size) surface$gradient <- NULL
  directions <- steps_of(axes, size) %*% first$vectors
  slopes <- crossprod(first$vectors, vapply(axes, `[[`, 0, "slope"))

  # Strong correlation magnifies the error of differences, so weak directions are differenced afresh.
  strong <- first$values > 0.02
  unit <- sqrt(2 * surface$drop)
  axes <- lapply(which(strong), function(i) {
    list(step = unit * directions[, i], fall = first$values[i] * unit^2 / 2, slope = unit * slopes[i])
  })
  known <- diag(first$values[strong] * unit^2, sum(strong))
  flat <- matrix(0, size, 0)
  for (i in which(!strong)) {
    surface$curved <- FALSE
    is_ridge <- ridges && first$values[i] < 1e-4 && is.null(find_step(surface, unit * directions[, i], patient = FALSE))
    surface$curved <- is.null(surface$gradient)
    axis <- if (!is_ridge) find_step(surface, unit * directions[, i])
    if (is.null(axis)) flat <- cbind(flat, directions[, i]) else axes <- c(axes, list(axis))
  }
  if (!all(strong)) {
    # The strong directions' own falls must be measured as the mixed steps are, for errors to cancel.
    for (i in seq_len(sum(strong))) axes[[i]]$fall <- straddle(surface, axes[[i]]$step)$fall
  }
  second <- principal_axes(information_along(surface, axes, known))
  directions <- steps_of(axes, size) %*% second$vectors
  curved <- second$values > 1e-4
  errors <- 1 / sqrt(second$values[curved])
  list(
    root = directions[, curved, drop = FALSE] * rep(errors, each = size),
    slope = crossprod(second$vectors, vapply(axes, `[[`, 0, "slope"))[curved] * errors,
    flat = cbind(flat, directions[, !curved, drop = FALSE])
  )
}
