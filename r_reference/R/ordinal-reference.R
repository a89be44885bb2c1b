# The reference for orm and the ordinal transition model.
#
# `model` is a call of ordinal_model, and `peer` names the fitter in the script's call. Where that is rms::orm, its
# estimates and errors are the reference. Otherwise the plain likelihood is examined at the native estimates.
# `sd_name` is the name of an orm's random effect, and `nodes` a stated number of Gauss-Hermite nodes.
# `captured` holds the estimates of a fit that a user's script has made already.

ordinal_reference <- function(script, model, peer, estimates, sd_name = NULL, nodes = NULL, separated = FALSE,
                              captured = NULL) {
  scope <- run_steps(script)
  model <- eval(model, scope)
  rule <- model$rule
  fixed <- seq_along(model$names)
  report <- function(x) {
    loading <- rule$report(unname(x[-fixed]))
    loading <- if (is.null(sd_name)) keyed("loading", loading) else keyed("random", loading, sd_name)
    c(keyed("fixed", x[fixed], model$names), loading)
  }
  columns <- cbind(model$x, model$z, "(response)" = model$y, "(offset)" = model$offset, "(weights)" = model$weights)
  reply <- describe_design(as.numeric(row.names(scope$data)), columns)
  reply$versions <- package_versions(switch(peer, orm = "rms", clm = , clmm = "ordinal", "stats"))
  names <- names(report(rep(1, length(fixed) + length(rule$lower))))
  point <- matching_point(estimates, names, script$aliases)
  if (is.null(point)) {
    return(restore_names(c(reply, list(optimum = unexamined(names))), script$aliases))
  }
  loading <- setNames(replace(point[-fixed], !is.finite(point[-fixed]), 0), sub("loading: ", "", names[-fixed]))
  point <- unname(c(point[fixed], rule$coordinates(loading)))
  spacing <- if (!is.null(model$subject) && is.null(nodes)) ordinal_spacing(model, point)
  pieces <- function(x) if (is.null(nodes)) ordinal_grid(model, x, spacing)$loglik else ordinal_hermite(model, x, nodes)

  if (length(captured)) {
    at <- matching_point(captured, names, script$aliases)
    scales <- rule$coordinates(setNames(at[-fixed], names(loading)))
    reply$captured <- list(loglik = sum(pieces(unname(c(at[fixed], scales)))))
  }
  if (peer == "orm" || (peer != "none" && is.null(captured))) {
    # Loading a package is no part of a fit's time.
    packages <- c(orm = "rms", robcov = "rms", clm = "ordinal", clmm = "ordinal")
    for (name in intersect(names(packages), all.names(script$call))) {
      scope[[name]] <- getExportedValue(packages[[name]], name)
    }
    reply$fit <- own_fit(suppressMessages(eval(script$call, scope)), function(fit) {
      found <- ordinal_peer(fit, model)
      if (is.null(found)) {
        return(list(error = paste(peer, "did not converge, or did not estimate every parameter")))
      }
      # A quadrature's own error is no part of the likelihood, unless its number of nodes was asked for. With few
      # nodes, clmm's value also shows how loosely it finds the modes: by up to 0.01 under Laplace's method.
      loglik <- if (is.null(model$subject) || isTRUE(nodes >= 7)) {
        found$loglik
      } else if (is.null(nodes)) {
        sum(ordinal_grid(model, found$x, ordinal_spacing(model, found$x))$loglik)
      } else {
        sum(pieces(found$x))
      }
      se <- if (!is.null(found$se)) keyed("fixed", found$se, model$names)
      list(loglik = loglik, estimates = report(found$x), se = se, printed = found$loglik)
    })
    if (peer == "clmm" && is.null(reply$fit$error)) {
      printed <- sprintf("clmm with nAGQ = %d prints a log-likelihood of %.5f.", script$call$nAGQ, reply$fit$printed)
      reply$notes <- list(printed)
    }
  }
  if (peer == "orm" && is.null(reply$fit$error) && !separated) {
    own <- reply$fit
    slope <- sqrt(sum(((own$estimates - point) / own$se)^2))
    reply$optimum <- c(own[c("loglik", "estimates", "se")], list(at_ours = sum(pieces(point)), slope = slope))
  } else {
    reply$optimum <- ordinal_examined(model, pieces, point, report, spacing, nodes, peer != "clmm")
  }
  restore_names(reply, script$aliases)
}

ordinal_examined <- function(model, pieces, point, report, spacing, nodes, integrate_slope) {
  if (length(point) > 400) stop("R's likelihood is too slow for over 400 parameters: round the outcome", call. = FALSE)
  anywhere <- rep(Inf, length(model$names))
  lower <- c(-anywhere, model$rule$lower)
  upper <- c(anywhere, model$rule$upper)
  loglik <- function(x) sum(pieces(x))
  gradient <- if (is.null(nodes)) function(x) ordinal_gradient(model, x, spacing)
  optimum <- examine(loglik, point, lower, upper, report, gradient)
  scale <- sqrt(diag(optimum$covariance))
  spectrum <- eigen(optimum$covariance / tcrossprod(scale + (scale == 0)), symmetric = TRUE)
  kept <- spectrum$values > 1e-14
  root <- scale * spectrum$vectors[, kept, drop = FALSE] * rep(sqrt(spectrum$values[kept]), each = length(point))
  along <- function(f, x, step) {
    here <- f(x)
    matrix(vapply(seq_len(ncol(root)), function(j) {
      forward <- if (all(x + step * root[, j] >= lower & x + step * root[, j] <= upper)) step else -step
      (f(x + forward * root[, j]) - here) / forward
    }, here), length(here))
  }
  if (!is.null(spacing)) {
    # integrate() has the last word: its difference from the grid corrects the value, the slope and the optimum.
    excess <- remember(function(x) ordinal_integrated(model, x, spacing) - loglik(x))
    optimum$at_ours <- optimum$at_ours + excess(point)
    optimum$loglik <- optimum$loglik + excess(point)
    if (integrate_slope) {
      extra <- drop(along(excess, point, 1e-2))
      optimum$slope <- optimum$slope + sqrt(sum(extra^2))
      optimum$estimates <- report(pmin(pmax(optimum$point + drop(root %*% extra), lower), upper))
    }
  }
  if (!is.null(model$cluster)) {
    cluster <- if (is.null(model$subject)) model$cluster else model$cluster[!duplicated(model$subject)]
    scores <- along(function(x) drop(rowsum(pieces(x), cluster)), point, 1e-5)
    robust <- list(root = root %*% t(chol(crossprod(scores) + diag(1e-12, ncol(root)))), flat = root[, 0, drop = FALSE])
    optimum$se <- ifelse(is.na(optimum$se), NA, reported_errors(report, point, robust))
  }
  optimum
}

# A fit by rms, ordinal or most_ordinal in the model's own parameters, or NULL if it does not have them all.
ordinal_peer <- function(fit, model) {
  k <- length(model$cuts)
  if (inherits(fit, "mostOrdinal")) {
    scales <- model$rule$coordinates(fit$loading)
    return(list(x = c(fit$coefficients, scales), se = if (is.null(model$cluster)) fit$se, loglik = fit$logLik))
  }
  if (inherits(fit, "orm")) {
    return(if (!isTRUE(fit$fail) && fit$non.slopes == k) ordinal_from_rms(fit, model, k))
  }
  effects <- replace(fit$beta, is.na(fit$beta), 0)[colnames(model$x)]
  # clm's thresholds, and its nominal effects, have the opposite sign.
  thresholds <- -matrix(fit$alpha, k)
  x <- c(thresholds[, 1], effects)
  if (ncol(model$z)) {
    columns <- sub(":y>=.*$", "", colnames(model$z))
    by_level <- structure(thresholds[, -1, drop = FALSE], dimnames = list(NULL, unique(columns)))
    shared <- intersect(colnames(model$x), columns)
    x[k + match(shared, colnames(model$x))] <- effects[shared] + by_level[1, shared]
    by_level[, shared] <- by_level[, shared] - rep(by_level[1, shared], each = k)
    x <- c(x, colSums(by_level[, columns, drop = FALSE] * model$pattern))
  }
  comparable <- !ncol(model$z) && is.null(model$cluster)
  se <- if (comparable) tryCatch(sqrt(diag(vcov(fit)))[seq_along(x)], error = function(condition) NULL)
  x <- c(x, if (inherits(fit, "clmm")) fit$ST[[1]])
  if (!anyNA(x)) list(x = unname(x), se = se, loglik = as.numeric(fit$logLik))
}

# rms names and orders columns in its own way, so they are matched by value.
ordinal_from_rms <- function(fit, model, k) {
  slopes <- k + seq_len(ncol(model$x))
  probes <- sin(outer(seq_len(nrow(model$x))^1.5, 1:4))
  theirs <- if (length(slopes)) crossprod(probes, unclass(fit$x))
  ours <- crossprod(probes, model$x)
  position <- vapply(seq_along(slopes), function(j) k + which.min(colSums(abs(theirs - ours[, j]))), 0)
  # robcov leaves its whole matrix in the fit; otherwise vcov must be asked for the intercepts.
  covariance <- if (is.null(model$cluster)) vcov(fit, intercepts = "all") else fit$var
  order <- c(seq_len(k), position)
  se <- sqrt(as.matrix(covariance)[cbind(order, order)])
  list(x = unname(fit$coefficients[order]), se = se, loglik = -fit$deviance[[length(fit$deviance)]] / 2)
}
