# The reference for gls and lme models.

# `estimates` are the native ones, `held` the names of those held fixed, and `visits` the column whose
# values label a corSymm's visits. `pooled` labels each pdIdent and pdCompSymm block, outermost level first.
# `captured`, a migrated script's estimates, stands in for R's own fit.
linear_reference <- function(script, estimates, held, ridges, visits = NULL, pooled = NULL, captured = NULL) {
  scope <- run_steps(script)
  given <- call_arguments(script, scope)
  reml <- given$method == "REML"
  model <- linear_model(given[[1]], scope$data, given$random, given$correlation, given$weights, reml)
  labels <- if (!is.null(visits)) {
    levels(factor(eval(visits, scope$data)))
  } else if (inherits(given$correlation, "corSymm")) {
    seq_len(max(table(series_of(given$correlation, scope$data))))
  }
  surface <- linear_surface(model, given, labels, pooled, unlist(held), estimates)
  names <- c(names(keyed("fixed", model$df, colnames(model$x))), surface$names)
  point <- matching_point(estimates, names, script$aliases)
  reply <- describe_design(as.numeric(row.names(model$data)), cbind(model$x, "(response)" = model$y))
  reply$versions <- package_versions("nlme")
  reply$notes <- list()
  if (is.null(point)) {
    return(restore_names(c(reply, list(optimum = unexamined(names))), script$aliases))
  }
  is_held <- names(restore_names(point, script$aliases)) %in% unlist(held)
  reply$optimum <- tryCatch(
    examine_linear(surface, point[surface$names], names[is_held], reml, ridges),
    error = function(condition) {
      reply$notes <<- list(paste("R cannot evaluate its likelihood at our estimates:", conditionMessage(condition)))
      c(unexamined(names), at_ours = NA_real_)
    }
  )
  long <- !is.null(given$correlation) && is_too_long(given$correlation, scope$data)
  if (!is.null(captured)) {
    reply$captured <- capture_linear_at(captured, surface, script$aliases)
  } else if (long && sum(as.numeric(table(series_of(given$correlation, scope$data)))^2) <= .Machine$integer.max) {
    reply$notes <- c(reply$notes, "R's own fit was not run: nlme would take hours on series this long.")
  } else {
    reply$fit <- own_fit(eval(script$call, scope), function(fit) describe_linear(fit, surface))
    reply$notes <- c(reply$notes, reply$fit$note)
  }
  if (long) reply$notes <- c(reply$notes, "The series were whitened by plain R code in place of nlme's dense matrices.")
  restore_names(reply, script$aliases)
}

# A model's likelihood as a function of coordinates, put together from its parts.
linear_surface <- function(model, given, labels, pooled, held, estimates) {
  blocks <- label_blocks(if (!is.null(model$effects)) random_blocks(model$effects), pooled, names(model$effects))
  parts <- setNames(lapply(blocks, random_part), rep("random", length(blocks)))
  if (!is.null(given$correlation)) {
    parts$correlation <- correlation_part(given$correlation, model$data, labels, held, estimates)
  }
  variance <- model$structure$varStruct
  if (!is.null(variance) && !is.null(variance_table(variance))) parts$variance <- variance_part(variance)
  fixed_sigma <- if (isTRUE(given$control$sigma > 0)) c("sigma: sigma" = given$control$sigma)
  parts$sigma <- list(
    names = "sigma: sigma", coordinates = log, values = exp, lower = -Inf, upper = Inf, held = fixed_sigma
  )
  owner <- rep(seq_along(parts), vapply(parts, function(part) length(part$names), 0))
  names <- unlist(lapply(parts, `[[`, "names"), use.names = FALSE)
  places <- lapply(setNames(seq_along(parts), names(parts)), function(i) which(owner == i))
  by_part <- function(action, x) {
    names(x) <- NULL
    for (i in seq_along(parts)) x[places[[i]]] <- parts[[i]][[action]](x[places[[i]]])
    names(x) <- names
    x
  }
  bound <- function(side) unname(unlist(lapply(parts, function(part) rep_len(part[[side]], length(part$names)))))

  # Most steps of a Hessian leave the correlation alone, and its factors are the costly part.
  correlation_at <- remember(function(x) parts$correlation$at(x))
  model_at <- function(x) {
    names(x) <- NULL
    pieces <- lapply(places, function(at) x[at])
    roots <- lapply(seq_along(blocks), function(i) parts[[i]]$at(pieces[[i]]))
    with_structures(
      model,
      correlation = if (!is.null(parts$correlation)) correlation_at(pieces$correlation),
      variance = if (is.null(parts$variance)) variance else parts$variance$at(pieces$variance, variance),
      z = if (length(blocks)) model$z %*% block_diagonal(roots) / exp(pieces$sigma)
    )
  }
  # Without random effects sigma enters only afterwards, so a step in it needs no new fit.
  profile_at <- remember(function(x) conditional_fit(model_at(x))[c("logLik", "sigma")], 32)
  fit_at <- function(x) {
    if (length(blocks) || moving_weights) conditional_fit(model_at(x)) else profile_at(replace(unname(x), length(x), 0))
  }
  moving_weights <- !is.null(variance) && needUpdate(variance)
  list(
    model = model, names = names, lower = bound("lower"), upper = bound("upper"), blocks = blocks, labels = labels,
    kind = class(given$correlation)[1], held = unlist(unname(lapply(parts, `[[`, "held"))), model_at = model_at,
    restated = moving_weights || (!is.null(fixed_sigma) && length(blocks) > 0), moving_weights = moving_weights,
    coordinates = function(values) by_part("coordinates", values), values = function(x) by_part("values", x),
    loglik = function(x) loglik_at_sigma(model, fit_at(x), exp(x[[length(x)]])),
    # Weights from fitted(.) are not maximised over. They are iterated until they reproduce themselves, then frozen.
    settle = function(x) {
      if (!moving_weights) {
        return()
      }
      variance <<- renew_weights(model)
      weights <- Inf
      for (pass in 1:500) {
        current <- model_at(x)
        before <- weights
        weights <- varWeights(current$structure$varStruct)
        if (max(abs(before / weights - 1)) < 1e-12) break
        variance <<- renew_weights(current)
      }
    }
  )
}

label_blocks <- function(blocks, pooled, levels) {
  outermost_first <- order(-match(vapply(blocks, `[[`, "", "level"), levels))
  is_pooled <- vapply(blocks, function(block) inherits(block$pd, c("pdIdent", "pdCompSymm")), NA)
  chosen <- outermost_first[is_pooled[outermost_first]]
  for (i in seq_along(chosen)) blocks[[chosen[i]]]$label <- pooled[[i]]
  blocks
}

# Keeps the last few results of a function of one vector.
remember <- function(f, count = 8) {
  kept <- list()
  function(x) {
    for (entry in kept) if (identical(entry$x, x)) return(entry$value)
    value <- f(x)
    kept <<- c(list(list(x = x, value = value)), kept[seq_len(min(length(kept), count - 1))])
    value
  }
}

block_diagonal <- function(blocks) {
  owner <- rep(seq_along(blocks), vapply(blocks, nrow, 0))
  whole <- diag(length(owner))
  for (i in seq_along(blocks)) whole[owner == i, owner == i] <- blocks[[i]]
  whole
}

examine_linear <- function(surface, values, held, reml, ridges) {
  values[names(surface$held)] <- surface$held
  start <- surface$coordinates(values)
  free <- !surface$names %in% c(held, names(surface$held))
  whole <- function(x) replace(start, free, x)
  surface$settle(start)
  leading <- unstructured_gradient(surface, reml)
  found <- examine(
    function(x) surface$loglik(whole(x)), start[free], surface$lower[free], surface$upper[free],
    report = function(x) surface$values(whole(x)), ridges = ridges,
    gradient = if (!is.null(leading)) function(x) leading(whole(x))[free[startsWith(surface$names, "correlation")]]
  )
  model <- surface$model_at(whole(found$point))
  sigma <- found$estimates[["sigma: sigma"]]
  fit <- conditional_fit(model)
  fixed <- function(values) keyed("fixed", values, colnames(model$x))
  errors <- sigma * sqrt(colSums(fit$root^2))
  # Under ML nlme inflates the errors that it prints, and for gls those of its intervals too.
  printed <- errors * if (reml) 1 else sqrt(nrow(model$x) / (nrow(model$x) - ncol(model$x)))
  found$estimates <- c(fixed(fit$beta), found$estimates)
  found$se <- c(fixed(printed), found$se)
  found$interval_se <- fixed(if (is.null(model$effects)) printed else errors)
  found$df <- fixed(model$df)
  found$extras <- covariance_summary(model, sigma)
  if (is.null(model$effects) && identical(surface$names[free], "sigma: sigma")) {
    # With nothing else to estimate, nlme's interval for sigma is the exact one.
    found$limits <- list("sigma: sigma" = sigma * sqrt(model$free_rows / qchisq(c(0.975, 0.025), model$free_rows)))
  }
  found
}

describe_linear <- function(fit, surface) {
  structure <- fit$modelStruct
  fitted_blocks <- if (!is.null(structure$reStruct)) random_blocks(structure$reStruct)
  covariances <- lapply(fitted_blocks, function(block) fit$sigma^2 * as.matrix(block$pd))
  random <- Map(block_values, surface$blocks, covariances)
  values <- c(
    unlist(random),
    if (!is.null(structure$corStruct)) correlation_values(structure$corStruct, surface$kind, surface$labels),
    if (!is.null(structure$varStruct)) variance_values(structure$varStruct),
    "sigma: sigma" = fit$sigma
  )[surface$names]
  table <- coef(summary(fit))
  estimates <- c(keyed("fixed", table[, "Value"], rownames(table)), values)
  result <- list(loglik = fit$logLik, estimates = estimates, se = keyed("fixed", table[, "Std.Error"], rownames(table)))
  x <- surface$coordinates(values)
  result$extras <- tryCatch(covariance_summary(surface$model_at(x), fit$sigma), error = function(condition) NULL)
  # A covariance of random effects that is singular to rounding overflows in nlme's parameters.
  singular <- any(vapply(covariances, function(each) all(diag(each) > 0) && rcond(cov2cor(each)) < 1e-13, NA))
  if (surface$restated || singular) {
    result$loglik <- surface$loglik(x)
    reason <- if (surface$moving_weights) "at its own weights from fitted(.)" else "misstated for a fixed sigma"
    if (!surface$restated) reason <- "spoilt by rounding at a singular covariance"
    if (abs(result$loglik - fit$logLik) > 1e-4) {
      result$note <- sprintf("R prints a log-likelihood of %.4f, %s; the one shown is recomputed.", fit$logLik, reason)
    }
  }
  c(result, printed_limits(fit, estimates))
}

# The limits that intervals() prints, each found by its estimate, as nlme names its rows in several ways.
printed_limits <- function(fit, estimates) {
  printed <- suppressWarnings(tryCatch(intervals(fit), error = function(condition) {
    intervals(fit, which = if (inherits(fit, "gls")) "coef" else "fixed")
  }))
  tables <- c(unname(printed[names(printed) != "reStruct"]), unname(printed$reStruct))
  rows <- do.call(rbind, lapply(Filter(length, tables), function(table) matrix(unlist(table), ncol = 3)))
  found <- vapply(estimates, function(value) which(abs(rows[, 2] - value) <= 1e-8 * abs(value))[1], 0L)
  list(lower = setNames(rows[found, 1], names(estimates)), upper = setNames(rows[found, 3], names(estimates)))
}
