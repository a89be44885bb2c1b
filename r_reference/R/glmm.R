# The reference for glmm: glmmTMB where it can express the model, the plain Laplace likelihood where it
# cannot, and MASS::glmmPQL.

# `model` holds the arguments of latentGlmm, unevaluated. `term` is NULL unless the script calls glmmTMB, and
# then names the process's term: "ar1", "ou" or "none". glmmTMB's parameters cannot reach a `boundary`.
glmm_reference <- function(script, model, estimates, held, ridges, term = NULL, boundary = FALSE, visits = NULL,
                           pooled = NULL) {
  scope <- run_steps(script)
  given <- call_arguments(list(call = model), scope)
  model <- glmm_model(given$formula, scope$data, given$family, given$random, given$correlation, visits, pooled, estimates)
  reply <- glmm_describe_design(model$linear$x, model, model$linear$data)
  reply$versions <- package_versions(c("nlme", if (!is.null(term)) "glmmTMB"))
  values <- matching_point(estimates, model$names, script$aliases)
  if (is.null(values)) {
    return(restore_names(c(reply, list(optimum = unexamined(model$names))), script$aliases))
  }
  fitted <- NULL
  if (!is.null(term)) {
    reply$fit <- own_fit(eval(script$call, scope), function(fit) glmm_describe_tmb(fitted <<- fit, model, term))
  }
  plain <- is.null(fitted) || boundary
  loglik <- if (plain) glmm_plain_loglik(model) else glmm_tmb_loglik(fitted$obj, model, term)
  is_held <- names(restore_names(values, script$aliases)) %in% unlist(held)
  reply$optimum <- glmm_examine(model, loglik, values, is_held, noise = if (plain) 0 else 1e-9, ridges = ridges)
  reason <- if (is.null(term)) "glmmTMB cannot express this model" else "glmmTMB cannot reach our estimates"
  reply$notes <- as.list(if (plain) paste0(reason, ", so R's likelihood is the plain one of latentGlmm."))
  restore_names(reply, script$aliases)
}

glmm_describe_design <- function(x, outcome, data) {
  columns <- cbind(x, "(response)" = outcome$y, "(trials)" = outcome$trials, "(offset)" = outcome$offset)
  describe_design(as.numeric(row.names(data)), columns)
}

# The blocks of random effects in the order of glmmTMB's terms, which is outermost level first.
glmm_blocks <- function(model) {
  blocks <- model$structures$blocks
  blocks[order(-match(vapply(blocks, `[[`, "", "level"), names(model$linear$effects)))]
}

glmm_describe_tmb <- function(fit, model, term) {
  blocks <- glmm_blocks(model)
  covariances <- if (length(blocks)) glmmTMB::VarCorr(fit)$cond
  parameters <- fit$fit$par
  last <- utils::tail(unname(parameters[names(parameters) == "theta"]), 2)
  values <- c(
    keyed("fixed", parameters[names(parameters) == "beta"], colnames(model$linear$x)),
    unlist(lapply(seq_along(blocks), function(i) block_values(blocks[[i]], covariances[[i]][, , drop = FALSE]))),
    "latent: sd" = exp(last[1]), "sigma: sigma" = sigma(fit), "dispersion: theta" = sigma(fit),
    "correlation: Phi" = if (term == "ar1") last[2] / sqrt(1 + last[2]^2) else exp(-exp(last[2])),
    "correlation: range" = exp(-last[2])
  )[model$names]
  errors <- suppressWarnings(sqrt(diag(fit$sdr$cov.fixed)))[model$fixed]
  list(loglik = -fit$fit$objective, estimates = values, se = setNames(errors, model$names[model$fixed]))
}

# glmmTMB's own objective, as a function of the model's coordinates, with its `gradient` in the coefficients.
glmm_tmb_loglik <- function(objective, model, term) {
  blocks <- glmm_blocks(model)
  block_parameters <- function(block, values) {
    part <- random_part(block)
    covariance <- tcrossprod(part$at(part$coordinates(unname(values[part$names]))))
    logs <- log(diag(covariance)) / 2
    correlated <- length(part$names) > length(logs)
    c(if (inherits(block$pd, "pdIdent")) logs[1] else logs, if (correlated) glmmTMB::put_cor(cov2cor(covariance)))
  }
  parameters_at <- function(x) {
    values <- model$values(x)
    phi <- unname(values["correlation: Phi"])
    rate <- if (is.na(phi)) 1 / values["correlation: range"] else if (term == "ou") -log(phi)
    process <- if (term != "none") c(log(values[["latent: sd"]]), if (term == "ar1") phi / sqrt(1 - phi^2) else log(rate))
    parameters <- objective$par
    parameters[names(parameters) == "beta"] <- x[model$fixed]
    parameters[names(parameters) == "theta"] <- as.numeric(c(unlist(lapply(blocks, block_parameters, values)), process))
    parameters[names(parameters) == "betadisp"] <- log(values[model$names %in% c("sigma: sigma", "dispersion: theta")])
    parameters
  }
  gradient <- function(x) -objective$gr(parameters_at(x))[names(objective$par) == "beta"]
  structure(function(x) -objective$fn(parameters_at(x)), gradient = gradient)
}

# glmmPQL's own fit, and the exact maximum of its last weighted lme, which it leaves in its table.
# `working` is that lme's call, and `...` goes to linear_reference.
glmm_pql_reference <- function(script, working, ...) {
  scope <- run_steps(script)
  started <- Sys.time()
  fit <- suppressWarnings(eval(script$call, scope))
  seconds <- as.numeric(Sys.time() - started, units = "secs")
  data <- scope$data
  data[c("zz", "invwt")] <- fit$data[c("zz", "invwt")]
  last <- list(data = data, call = working, aliases = script$aliases)
  reply <- linear_reference(last, ...)
  formula <- eval(script$call$fixed, scope)
  design <- glmm_describe_design(model.matrix(formula, scope$data), glmm_outcome(formula, scope$data), scope$data)
  reply[names(design)] <- restore_names(design, script$aliases)
  reply$optimum[c("loglik", "at_ours")] <- NULL
  printed <- coef(summary(fit))
  fixed <- function(column) restore_names(keyed("fixed", printed[, column], rownames(printed)), script$aliases)
  reply$fit[c("loglik", "seconds")] <- list(NULL, seconds)
  reply$fit$estimates[names(fixed("Value"))] <- fixed("Value")
  reply$fit$se <- fixed("Std.Error")
  reply$versions <- package_versions(c("nlme", "MASS"))
  reply
}
