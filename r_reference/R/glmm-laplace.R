# A plain Laplace approximation, with one dense covariance matrix for each independent group of rows.

# The model's arrays, sorted as nlme sorts them, and the coordinates of its parameters: the coefficients,
# nlme's structures, the process's signed standard deviation, and the signed root of the dispersion.
glmm_model <- function(formula, data, family, random = NULL, correlation = NULL, visits = NULL, pooled = NULL,
                       estimates = NULL) {
  numbered <- formula
  numbered[[2]] <- quote(.row)
  data$.row <- seq_len(nrow(data))
  linear <- linear_model(numbered, data, random, correlation)
  labels <- if (!is.null(visits)) {
    levels(factor(eval(visits, data)))
  } else if (inherits(correlation, "corSymm")) {
    seq_len(max(table(series_of(correlation, data))))
  }
  structures <- linear_surface(linear, list(correlation = correlation), labels, pooled, NULL, estimates)
  shared <- utils::head(structures$names, -1)
  scales <- c(
    if (!is.null(correlation)) "latent: sd",
    switch(family, gaussian = "sigma: sigma", negative_binomial = "dispersion: theta")
  )
  power <- ifelse(scales == "dispersion: theta", -2, 1)
  fixed <- names(keyed("fixed", numeric(ncol(linear$x)), colnames(linear$x)))
  names <- c(fixed, shared, scales)
  own <- length(fixed) + seq_along(shared)
  last <- length(fixed) + length(shared) + seq_along(scales)
  c(glmm_outcome(formula, linear$data), list(
    family = family, linear = linear, structures = structures, correlation = correlation,
    names = names, fixed = seq_along(fixed), shared = own,
    lower = replace(rep(-Inf, length(names)), own, utils::head(structures$lower, -1)),
    upper = replace(rep(Inf, length(names)), own, utils::head(structures$upper, -1)),
    coordinates = function(values) {
      x <- replace(values, own, utils::head(structures$coordinates(c(values[own], 1)), -1))
      replace(x, last, values[last]^(1 / power))
    },
    values = function(x) {
      values <- replace(x, own, utils::head(structures$values(c(x[own], 0)), -1))
      setNames(replace(values, last, abs(x[last])^power), names)
    }
  ))
}

glmm_outcome <- function(formula, data) {
  frame <- model.frame(formula, data)
  y <- model.response(frame)
  offset <- model.offset(frame)
  list(
    y = if (is.matrix(y)) y[, 1] else if (is.factor(y)) as.numeric(y != levels(y)[1]) else as.numeric(y),
    trials = if (is.matrix(y)) rowSums(y) else rep(1, nrow(frame)),
    offset = if (is.null(offset)) numeric(nrow(frame)) else offset
  )
}

# Each row's log-density and its first two derivatives in the predictor, the second with its sign changed.
# `growth` is the derivative of the log of that weight.
glmm_density <- function(family, y, trials, eta, theta) {
  if (family == "binomial") {
    p <- plogis(eta)
    value <- lchoose(trials, y) + y * plogis(eta, log.p = TRUE) + (trials - y) * plogis(-eta, log.p = TRUE)
    return(list(value = value, score = y - trials * p, weight = trials * p * plogis(-eta), growth = 1 - 2 * p))
  }
  mu <- exp(eta)
  value <- if (is.finite(theta)) dnbinom(y, size = theta, mu = mu, log = TRUE) else dpois(y, mu, log = TRUE)
  spread <- 1 + mu / theta
  list(value = value, score = (y - mu) / spread, weight = mu * (1 + y / theta) / spread^2, growth = 2 / spread - 1)
}

# The log of the integral of `density` over a predictor that is normal with this mean and covariance,
# or with `by_mean` its gradient in the mean.
glmm_integral <- function(density, mean, covariance, by_mean = FALSE) {
  a <- numeric(length(mean))
  at <- density(mean)
  height <- sum(at$value)
  latent <- a
  size <- Inf
  for (iteration in 1:300) {
    root_weight <- sqrt(at$weight)
    root <- chol(diag(length(a)) + covariance * tcrossprod(root_weight))
    if (size < 1e-7 && by_mean) {
      inverse <- chol2inv(root)
      pull <- (1 - diag(inverse)) * at$growth / 2
      return(at$score - pull + root_weight * (inverse %*% (root_weight * (covariance %*% pull)))[, 1])
    }
    if (size < 1e-7) {
      return(height - sum(log(diag(root))))
    }
    slope <- at$score - a
    step <- slope - root_weight * backsolve(root, backsolve(root, root_weight * (covariance %*% slope), transpose = TRUE))[, 1]
    moved <- (covariance %*% step)[, 1]
    size <- max(abs(moved))
    for (share in 2^-(0:40)) {
      at <- density(mean + latent + share * moved)
      reached <- sum(at$value) - sum((a + share * step) * (latent + share * moved)) / 2
      if (isTRUE(reached > height - 1e-9)) break
    }
    a <- a + share * step
    latent <- latent + share * moved
    height <- reached
  }
  stop("the mode of the latent variables was not found", call. = FALSE)
}

# The Laplace log-likelihood as a function of the model's coordinates, with its `gradient` in the coefficients.
glmm_plain_loglik <- function(model) {
  linear <- model$linear
  series <- if (!is.null(model$correlation)) factor(series_of(model$correlation, linear$data))
  top <- if (!is.null(linear$groups)) linear$groups[[1]] else if (!is.null(series)) series else seq_along(model$y) %/% 20
  groups <- split(seq_along(model$y), top, drop = TRUE)
  if (sum(as.numeric(lengths(groups))^3) > 1e10) {
    stop("the groups are too large for the dense Laplace reference: check a subset of the rows", call. = FALSE)
  }
  level_of_column <- rep(rev(seq_along(linear$groups)), attr(linear$z, "ncols"))
  parts_at <- remember(function(x) {
    structure <- model$structures$model_at(c(x, 0))$structure
    matrices <- if (!is.null(series)) as_list(corMatrix(structure$corStruct))
    if (length(matrices) == 1) names(matrices) <- levels(series)
    lapply(groups, function(rows) {
      effects <- process <- matrix(0, length(rows), length(rows))
      for (level in seq_along(linear$groups)) {
        z <- attr(structure, "conLin")$Xy[rows, which(level_of_column == level), drop = FALSE]
        group <- as.integer(linear$groups[[level]][rows])
        effects <- effects + tcrossprod(z) * outer(group, group, "==")
      }
      labels <- as.character(series[rows])
      for (label in unique(labels)) process[labels == label, labels == label] <- if (sum(labels == label) > 1) matrices[[label]] else 1
      list(effects = effects, process = process)
    })
  })
  by_group <- function(x, by_mean) {
    values <- c(model$values(x), "latent: sd" = 0, "dispersion: theta" = Inf)
    mean <- (linear$x %*% x[model$fixed])[, 1] + model$offset
    unlist(Map(function(rows, parts) {
      covariance <- parts$effects + values[["latent: sd"]]^2 * parts$process
      y <- model$y[rows]
      if (model$family == "gaussian") {
        root <- chol(covariance + diag(values[["sigma: sigma"]]^2, length(rows)))
        white <- backsolve(root, y - mean[rows], transpose = TRUE)
        return(if (by_mean) backsolve(root, white) else sum(dnorm(white, log = TRUE) - log(diag(root))))
      }
      density <- function(eta) glmm_density(model$family, y, model$trials[rows], eta, values[["dispersion: theta"]])
      glmm_integral(density, unname(mean[rows]), covariance, by_mean)
    }, groups, parts_at(unname(x[model$shared]))), use.names = FALSE)
  }
  design <- linear$x[unlist(groups), , drop = FALSE]
  structure(function(x) sum(by_group(x, FALSE)), gradient = function(x) drop(crossprod(design, by_group(x, TRUE))))
}

#' A generalised linear mixed model with a correlated latent process
#'
#' Fits `g(E y) = X beta + Z b + e` by a plain Laplace approximation, where `e` is a Gaussian process with any
#' 'nlme' correlation structure. It is a slow reference, for structures that 'glmmTMB' lacks.
#'
#' @param formula The fixed part, with any offsets. A binomial outcome is binary or `cbind(successes, failures)`.
#' @param data A data frame without missing values.
#' @param family `"poisson"`, `"negative_binomial"`, `"binomial"` or `"gaussian"`.
#' @param random Random effects, as for [nlme::lme()].
#' @param correlation The process's structure. Its form must name every level of its groups.
#' @param theta The negative binomial's size, to hold it.
#' @return A list with the `estimates`, their standard errors `se`, and the `loglik`.
#' @export
latentGlmm <- function(formula, data, family, random = NULL, correlation = NULL, theta = NULL) {
  family <- match.arg(family, c("poisson", "negative_binomial", "binomial", "gaussian"))
  model <- glmm_model(formula, data, family, random, correlation, pooled = as.list(rep("pooled", 100)))
  plain <- switch(family, binomial = binomial(), gaussian = gaussian(), poisson())
  independent <- glm.fit(model$linear$x, model$y / model$trials, model$trials, offset = model$offset, family = plain)
  unit <- if (family == "gaussian") sd(independent$residuals) else 1
  values <- setNames(ifelse(grepl("^random: .*: cor\\(", model$names), 0, unit / 2), model$names)
  values[model$fixed] <- independent$coefficients
  held <- model$names == "dispersion: theta" & !is.null(theta)
  values[model$names == "dispersion: theta"] <- if (is.null(theta)) 5 else theta
  if (!is.null(correlation)) {
    own <- startsWith(model$names, "correlation: ")
    start <- initialise_correlation(correlation, model$linear$data)
    values[own] <- correlation_values(start, model$structures$kind, model$structures$labels)
    held[own] <- if (inherits(start, "corLagMidpoint")) attr(start, "held") else isTRUE(attr(start, "fixed"))
  }
  loglik <- glmm_plain_loglik(model)
  # The second examination starts where the first ended, and so judges it.
  found <- glmm_examine(model, loglik, glmm_examine(model, loglik, values, held)$estimates, held)
  if (found$slope > 0.01) stop("latentGlmm did not converge", call. = FALSE)
  structure(found[c("estimates", "se", "loglik")], class = "latentGlmm")
}

#' @export
summary.latentGlmm <- function(object, ...) {
  list(estimates = cbind(estimate = object$estimates, se = object$se), loglik = object$loglik)
}

# `examine`, from these natural values, without moving those that are `held`.
glmm_examine <- function(model, loglik, values, held, ...) {
  start <- model$coordinates(values)
  whole <- function(x) replace(start, !held, x)
  examine(
    function(x) loglik(whole(x)), start[!held], model$lower[!held], model$upper[!held],
    report = function(x) model$values(whole(x)),
    gradient = if (length(model$fixed) > 4) function(x) attr(loglik, "gradient")(whole(x))[!held[model$fixed]], ...
  )
}
