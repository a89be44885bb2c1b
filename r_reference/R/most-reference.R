# The reference for the linear transition model. The lag is correlated with the random effect, so lme's
# conditional standard errors are too small, and the Hessian is taken over the coefficients too.

linear_most_reference <- function(script, estimates, ridges) {
  scope <- run_steps(script)
  given <- utils::modifyList(formals(most_lme)[c("lag", "elapsed")], call_arguments(script, scope))
  design <- most_design(given$formula, scope$data, given$loading, given$lag, given$elapsed)
  rule <- design$rule
  coefficients <- seq_len(ncol(design$x))
  scales <- ncol(design$x) + seq_along(rule$lower)
  report <- function(x) {
    x <- unname(x)
    c(
      keyed("fixed", x[coefficients], colnames(design$x)), keyed("loading", rule$report(x[scales])),
      "sigma: sigma" = exp(x[length(x)])
    )
  }
  weights_at <- function(x) rule$weights(unname(x[scales]), design$slopes %*% x[coefficients])

  # The transitions are sorted by subject already, so the model keeps their order.
  rows <- data.frame(y = design$y, id = match(scope$data[[given$subject]], scope$data[[given$subject]]))
  rows$x <- design$x
  model <- linear_model(y ~ 0 + x, rows, random = if (length(scales)) ~ 1 | id)
  fit_for <- remember(function(z) {
    fit <- conditional_fit(with_structures(model, z = if (length(scales)) as.matrix(z)))
    c(fit, list(whitener = solve(t(fit$root), tol = 0)))
  })
  # A Gaussian log-likelihood is exactly quadratic in the coefficients.
  quadratic <- function(x) {
    sigma <- exp(x[[length(x)]])
    fit <- fit_for(weights_at(x) / sigma)
    distance <- fit$whitener %*% (x[coefficients] - fit$beta) / sigma
    list(
      loglik = loglik_at_sigma(model, fit, sigma) - sum(distance^2) / 2,
      gradient = -drop(crossprod(fit$whitener, distance)) / sigma
    )
  }
  loglik <- function(x) quadratic(x)$loglik
  gradient <- if (!identical(given$loading, "tied")) function(x) quadratic(x)$gradient

  reply <- describe_design(as.numeric(row.names(scope$data)), cbind(design$x, "(response)" = design$y))
  reply$versions <- package_versions("nlme")
  names <- names(report(rep(1, max(coefficients, scales) + 1)))
  point <- matching_point(estimates, names, script$aliases)
  if (is.null(point)) {
    return(restore_names(c(reply, list(optimum = unexamined(names))), script$aliases))
  }
  loading <- point[startsWith(names, "loading")]
  loading <- rule$coordinates(setNames(replace(loading, !is.finite(loading), 0), sub("loading: ", "", names(loading))))
  anywhere <- rep(Inf, length(coefficients))
  reply$optimum <- examine(
    loglik, c(point[coefficients], loading, log(point["sigma: sigma"])),
    c(-anywhere, rule$lower, -Inf), c(anywhere, rule$upper, Inf), report, gradient,
    ridges = ridges
  )
  reply$fit <- own_fit(eval(script$call, scope), function(fit) {
    estimates <- c(keyed("fixed", fit$coefficients), keyed("loading", fit$loading), "sigma: sigma" = fit$sigma)
    list(loglik = fit$logLik, estimates = estimates)
  })
  if (length(scales) && !identical(given$loading, "tied")) {
    second <- tryCatch(suppressWarnings(nlme_at_weights(rows, weights_at(reply$optimum$point))), error = identity)
    if (is.numeric(second)) {
      reply$optimum$extras <- c("log-likelihood of nlme() at the fitted weights" = second)
      short <- reply$optimum$loglik - second
      if (short > 1e-4) reply$notes <- list(sprintf("nlme(), the second reference, stopped %.3g lower.", short))
    } else {
      reply$notes <- list(paste("nlme(), the second reference, gave no fit:", conditionMessage(second)))
    }
  }
  restore_names(reply, script$aliases)
}

# nlme() cannot estimate the loading, as it linearises at u = 0, but it fits the model for known weights.
nlme_at_weights <- function(rows, weights) {
  columns <- setNames(as.data.frame(rows$x), paste0("x", seq_len(ncol(rows$x))))
  table <- cbind(columns, y = rows$y, id = factor(rows$id), w = weights / sqrt(mean(weights^2)))
  do.call(nlme.formula, list(
    y ~ structure(mu + w * u, gradient = cbind(mu = 1, u = w)),
    data = table, fixed = reformulate(names(columns), "mu", intercept = FALSE), random = u ~ 1, groups = ~id,
    start = unname(lm.fit(rows$x, rows$y)$coefficients), method = "ML",
    # The model is linear, so one step is exact, and nlme complains that it cannot improve on it.
    control = nlmeControl(apVar = FALSE, returnObject = TRUE)
  ))$logLik
}
