# nlme's likelihood of a gls or lme model at given parameters, without running its optimiser.

nlme_internal <- function(name) utils::getFromNamespace(name, "nlme")

# Sorts the rows and builds nlme's condensed linear model, as gls() and lme() do before they iterate.
linear_model <- function(formula, data, random = NULL, correlation = NULL, weights = NULL, reml = FALSE) {
  effects <- if (!is.null(random)) reStruct(random, REML = reml, data = data)
  grouping <- if (!is.null(correlation)) getGroupsFormula(correlation)
  if (is.null(grouping) && !is.null(effects)) grouping <- getGroupsFormula(effects)
  if (!is.null(grouping)) {
    keys <- getGroups(data, grouping)
    # With several levels it is a table. gls sorts by the innermost level alone, whose labels hold the outer ones.
    if (is.data.frame(keys) && is.null(effects)) keys <- getGroups(data, grouping, level = ncol(keys))
    sorted <- if (is.data.frame(keys)) do.call(order, unname(as.list(keys))) else order(keys)
    if (is.unsorted(sorted)) data <- data[sorted, , drop = FALSE]
  }
  frame <- model.frame(formula, data)
  x <- model.matrix(formula, frame)
  y <- as.numeric(model.response(frame))
  model <- list(data = data, x = x, y = y, effects = effects, free_rows = nrow(x) - reml * ncol(x))
  # lme gives up on columns of very different sizes. Dividing by powers of two changes no digit.
  model$units <- if (is.null(effects)) rep(1, ncol(x)) else 2^round(log2(unname(colMeans(x^2))) / 2)
  variance <- if (!is.null(weights)) Initialize(varFunc(weights), data)
  if (is.null(effects)) {
    model$structure <- glsStruct(varStruct = variance)
    model$df <- rep(nrow(x) - ncol(x), ncol(x))
    dims <- list(N = nrow(x), p = ncol(x), REML = as.integer(reml))
  } else {
    model$z <- model.matrix(effects, data)
    model$groups <- nested_groups(data, getGroupsFormula(effects))
    dims <- nlme_internal("MEdims")(model$groups, c(attr(model$z, "ncols"), ncol(x), 1))
    model$df <- nlme_internal("getFixDF")(level_poly(x), model$groups, dims$ngrps, terms = attr(frame, "terms"))$X
    # The random effects' covariance is folded into Z, which stays exact where that is singular.
    for (level in names(effects)) {
      names <- Names(effects[[level]])
      effects[[level]] <- pdIdent(diag(length(names)), nam = names)
    }
    model$structure <- lmeStruct(reStruct = effects, varStruct = variance)
  }
  columns <- cbind(model$z, x / rep(model$units, each = nrow(x)), y)
  dimnames(columns) <- list(NULL, seq_len(ncol(columns)))
  attr(model$structure, "conLin") <- list(Xy = columns, dims = dims, logLik = 0, sigma = 0, fixedSigma = FALSE)
  model
}

# poly() rounds equal values differently, which makes nlme count a subject's covariate as varying within subjects.
level_poly <- function(x) {
  for (j in grep("poly(", colnames(x), fixed = TRUE)) x[, j] <- round(x[, j] / max(abs(x[, j])), 9)
  x
}

nested_groups <- function(data, formula) {
  groups <- data.frame(getGroups(data, formula))
  names(groups) <- vapply(splitFormula(formula), function(part) deparse(part[[2]]), "")
  for (i in seq_along(groups)[-1]) groups[[i]] <- factor(paste(as.integer(groups[[i - 1]]), as.integer(groups[[i]])))
  groups
}

# The model with these initialised structures, and with `z` for the random effects, each of variance sigma^2.
with_structures <- function(model, correlation = NULL, variance = model$structure$varStruct, z = NULL) {
  # nlme applies the parts from last to first, so the weights come before the correlation.
  parts <- list(reStruct = model$structure$reStruct, corStruct = correlation, varStruct = variance)
  parts <- parts[!c(is.null(parts[[1]]), is.null(correlation), is.null(variance))]
  kept <- attributes(model$structure)
  kept$names <- names(parts)
  attributes(parts) <- kept
  if (!is.null(z)) attr(parts, "conLin")$Xy[, seq_len(ncol(z))] <- z
  model$structure <- parts
  model
}

# nlme's estimates of the coefficients and sigma given the rest, with their log-likelihood.
conditional_fit <- function(model) {
  fit <- nlme_fit(model)
  if (is.null(model$effects)) {
    return(c(fit, list(root = fit$varBeta)))
  }
  reml <- model$free_rows < nrow(model$x)
  list(
    logLik = fit$logLik - reml * sum(log(model$units)), sigma = fit$sigma, beta = fit$beta / model$units,
    root = fit$varFix / rep(model$units, each = length(model$units))
  )
}

# The same as nlme holds them, for the columns in their `units`.
nlme_fit <- function(model) {
  if (is.null(model$effects)) glsEstimate(model$structure) else nlme_internal("MEestimate")(model$structure, model$groups)
}

# From the likelihood with sigma profiled out to the likelihood at a given sigma. lme()'s own path for a
# fixed sigma is not used: it is off by a multiple of log(sigma), and under REML by more than a constant.
loglik_at_sigma <- function(model, fit, sigma) {
  fit$logLik + model$free_rows * (log(fit$sigma / sigma) + (1 - (fit$sigma / sigma)^2) / 2)
}

# One pass of nlme's outer loop: weights that depend on fitted(.) are renewed from the current fit.
renew_weights <- function(model) {
  attr(model$structure, if (is.null(model$effects)) "glsFit" else "lmeFit") <- nlme_fit(model)
  update(model$structure, model$data)$varStruct
}

# v' V^-1 v for an arbitrary fixed vector: two covariances that agree in it are, in practice, equal.
covariance_summary <- function(model, sigma) {
  linear <- attr(model$structure, "conLin")
  linear$Xy[, ncol(linear$Xy)] <- sin(as.numeric(row.names(model$data))^1.5)
  attr(model$structure, "conLin") <- linear
  c("fitted covariance" = (conditional_fit(model)$sigma / sigma)^2)
}
