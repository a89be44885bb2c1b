# Readers for rms::orm, rms::lrm, ordinal::clm and ordinal::clmm; see capture.R.

capture_reader_orm <- list(
  package = "rms", fitter = "orm", keep = "data",
  read = function(frame, fit) capture_rms(frame, fit, sub("logistic", "logit", frame$family)),
  restore = function(fit, data) capture_restore_rms(capture_reader_orm, fit, data, family = fit$family)
)

capture_reader_lrm <- list(
  package = "rms", fitter = "lrm", keep = "data",
  read = function(frame, fit) capture_rms(frame, fit, "logit"),
  restore = function(fit, data) capture_restore_rms(capture_reader_lrm, fit, data)
)

capture_reader_clm <- list(
  package = "ordinal", fitter = "clm",
  read = function(frame, fit) capture_clm(frame, fit),
  restore = function(fit, data) {
    if (is.null(fit$model)) stop("the fit was made with model = FALSE, so it does not hold its rows", call. = FALSE)
    terms <- Filter(Negate(is.null), list(formula = fit$terms, nominal = fit$nom.terms, scale = fit$S.terms))
    x <- model.matrix(fit$terms, fit$model, contrasts.arg = fit$contrasts)
    design <- list(X = x[, c("(Intercept)", names(which(!is.na(fit$beta)))), drop = FALSE])
    list(
      fullmf = fit$model, terms.list = terms, design = c(design, fit[c("contrasts", "nom.contrasts")]), saved = data,
      link = fit$link, threshold = fit$threshold, control = fit$control, doFit = TRUE
    )
  }
)

capture_reader_clmm <- list(
  package = "ordinal", fitter = "clmm",
  read = function(frame, fit) capture_clmm(frame, fit),
  restore = function(fit, data) {
    if (is.null(fit$model)) stop("the fit was made with model = FALSE, so it does not hold its rows", call. = FALSE)
    x <- model.matrix(fit$terms, fit$model, contrasts.arg = fit$contrasts)[, c("(Intercept)", names(fit$beta)), drop = FALSE]
    list(
      frames = list(mf = fit$model, X = x, terms = fit$terms), formulae = list(formula = fit$formula), saved = data,
      contrasts = fit$contrasts, link = fit$link, threshold = fit$threshold, nAGQ = fit$nAGQ, doFit = TRUE
    )
  }
)

capture_restore_rms <- function(reader, fit, data, ...) {
  if (is.null(data)) {
    return(NULL)
  }
  scope <- list2env(list(data = data), parent = asNamespace("rms"))
  formula <- capture_rms_formula(formula(fit), fit$Design, scope)
  kept <- as.list(fit$call)[intersect(names(fit$call), c("subset", "weights", "normwt"))]
  call <- as.call(c(quote(fitter), list(formula = formula, data = quote(data), method = "model.matrix", ...), kept))
  capture_frame_of(reader, call, scope)
}

# A saved fit's formula with its knots stated, as the variables that gave their number are gone.
capture_rms_formula <- function(formula, design, env) {
  state <- function(code) {
    if (!is.call(code) || !"rcs" %in% all.names(code)) {
      return(code)
    }
    knots <- if (identical(code[[1]], quote(rcs))) design$parms[[deparse1(code[[2]])]]
    if (is.null(knots)) as.call(lapply(code, state)) else call("rcs", code[[2]], unname(knots))
  }
  as.formula(call("~", formula[[2]], state(formula[[3]])), env)
}

# The columns of model.matrix that rms keeps, in its order.
capture_rms_columns <- function(values, available) {
  wanted <- attr(rms::Design(values), "Design")$mmcolnames
  if (all(wanted %in% available)) wanted else attr(wanted, "alt")
}

capture_rms <- function(frame, fit, link) {
  if (is.null(frame$Y) || is.data.frame(fit) || is.matrix(fit)) {
    return(NULL)
  }
  if (inherits(frame$Y, "Ocens")) stop("a censored outcome (Ocens) is not supported", call. = FALSE)
  if (any(frame$penalty.matrix != 0) || any(unlist(fit$penalty) != 0)) stop("a penalty is not supported", call. = FALSE)
  source <- frame$.kept$data
  formula <- formula(terms(frame$formula, data = source))
  asked <- frame$call$weights
  variables <- lapply(setNames(nm = c(all.vars(formula), all.vars(asked))), function(name) {
    tryCatch(eval(as.name(name), source, frame$callenv), error = function(condition) NULL)
  })
  size <- max(vapply(variables, NROW, 0))
  chosen <- seq_len(size)
  if (length(frame$subset)) chosen <- setNames(chosen, if (is.data.frame(source)) row.names(source))[frame$subset]
  data <- lapply(Filter(Negate(is.null), variables), function(value) {
    if (NROW(value) != size) value else if (is.data.frame(value)) value[chosen, , drop = FALSE] else capture_rows(value, chosen)
  })
  table <- capture_table(data, frame$callenv, setdiff(seq_along(chosen), frame$nact$omit), length(chosen))
  weights <- as.numeric(frame$weights)
  if (length(weights) && frame$normwt) {
    weights <- weights / mean(weights)
    asked <- bquote(.(asked) / mean(.(asked)))
  }
  x <- cbind("(Intercept)" = rep(1, length(table$rows)), if (is.matrix(frame$X)) unclass(frame$X))
  result <- NULL
  if (!is.null(fit) && !isTRUE(fit$fail)) {
    names <- c(paste("cut", seq_len(fit$non.slopes)), colnames(x)[-1])
    # rms inverts the whole information matrix to give every intercept's standard error.
    errors <- if (fit$non.slopes <= 200) sqrt(diag(as.matrix(vcov(fit, intercepts = "all"))))
    result <- list(
      loglik = -fit$deviance[[length(fit$deviance)]] / 2, estimates = keyed("fixed", fit$coefficients, names),
      se = if (length(errors) == length(names)) keyed("fixed", errors, names)
    )
  }
  capture_model("orm", table, capture_ordinal_arguments(table, formula, frame$Y, link, asked, weights), x, result)
}

capture_ordinal_arguments <- function(table, formula, y, link, asked, weights) {
  if (!link %in% c("logit", "probit", "cloglog", "loglog", "cauchit")) stop("the link ", link, " is not supported", call. = FALSE)
  unordered <- is.character(y) || (is.factor(y) && !is.ordered(y))
  list(
    formula = capture_formula(table, formula[[3]], formula[[2]]), link = if (link != "logit") link,
    levels = if (unordered) I(levels(factor(y))),
    weights = if (length(weights)) capture_column(table, if (is.language(asked)) asked else quote(weights), weights)
  )
}

# clm and clmm keep only a model frame. The user's table is read again only if that can have no side effect.
capture_frame_table <- function(frame, values, formula, contrasts) {
  if (frame$threshold != "flexible") stop(frame$threshold, " thresholds are not supported", call. = FALSE)
  if (!is.null(values[["(offset)"]])) stop("the argument offset is not supported; write offset() in the formula", call. = FALSE)
  code <- frame$mc$data
  harmless <- c("[", "[[", "$", "(", "subset", "==", "!=", "<", ">", "<=", ">=", "&", "|", "!", "%in%", "c", ":", "-", "is.na")
  data <- if (is.null(code)) frame$saved else if (all(setdiff(all.names(code), all.vars(code)) %in% harmless)) frame$data
  env <- environment(formula)
  size <- if (is.data.frame(data)) nrow(data) else tryCatch(NROW(eval(formula[[2]], data, env)), error = function(condition) 0)
  rows <- match(row.names(values), if (is.data.frame(data)) row.names(data) else seq_len(size))
  if (anyNA(rows)) {
    rows <- seq_len(nrow(values))
    size <- if (size == nrow(values)) size else -1
  }
  capture_table(data, env, rows, size, contrasts, values)
}

capture_cumulative_arguments <- function(frame, table, formula, link) {
  asked <- if (is.null(frame$mc)) quote(weights) else frame$mc$weights
  capture_ordinal_arguments(table, formula, table$values[[1]], link, asked, table$values[["(weights)"]])
}

# ordinal models P(y <= level), so its thresholds and nominal effects have the opposite sign.
capture_cumulative_result <- function(fit, x, nominal_sign = 1, location_sign = 1) {
  cuts <- length(fit$y.levels) - 1
  beta <- fit$beta[colnames(x)[-1]]
  alpha <- -fit$alpha * ifelse(seq_along(fit$alpha) > cuts, nominal_sign, 1)
  names <- c(paste("cut", seq_along(alpha)), colnames(x)[-1])
  errors <- tryCatch(sqrt(diag(vcov(fit)))[c(names(alpha), names(beta))], error = function(condition) NULL)
  list(
    loglik = as.numeric(fit$logLik), estimates = keyed("fixed", c(alpha, location_sign * beta), names),
    se = if (!is.null(errors)) keyed("fixed", errors, names)
  )
}

capture_clm <- function(frame, fit) {
  if (is.null(frame$design) || !frame$doFit || !(is.null(fit) || inherits(fit, "clm"))) {
    return(NULL)
  }
  terms <- frame$terms.list
  if (!is.null(terms$scale)) stop("scale effects are not supported", call. = FALSE)
  formula <- formula(terms$formula)
  table <- capture_frame_table(frame, frame$fullmf, formula, c(frame$design$contrasts, frame$design$nom.contrasts))
  link <- switch(frame$link, cloglog = "loglog", loglog = "cloglog", frame$link)
  arguments <- capture_cumulative_arguments(frame, table, formula, link)
  if (length(attr(terms$nominal, "term.labels"))) arguments$partial <- capture_formula(table, formula(terms$nominal)[[2]])
  x <- frame$design$X
  signs <- ifelse(c(frame$control$sign.nominal == "positive", frame$control$sign.location == "negative"), 1, -1)
  result <- if (!is.null(fit)) capture_cumulative_result(fit, x, signs[1], signs[2])
  notes <- c(
    "clm models P(y <= level) and this model P(y >= level), so the intercepts are its thresholds negated.",
    if (link != frame$link) sprintf("For the same reason, its %s link is %s here.", frame$link, link)
  )
  capture_model("orm", table, arguments, x, result, notes)
}

capture_clmm <- function(frame, fit) {
  if (is.null(frame$frames) || !frame$doFit || !(is.null(fit) || inherits(fit, "clmm"))) {
    return(NULL)
  }
  bars <- capture_bars(frame$formulae$formula[[3]])
  group <- bars[[1]][[3]]
  if (length(bars) != 1 || !identical(bars[[1]][[2]], 1) || "/" %in% all.names(group)) {
    stop("only one random intercept is supported, not ", paste(vapply(bars, deparse1, ""), collapse = " and "), call. = FALSE)
  }
  if (frame$nAGQ < 0) stop("non-adaptive quadrature (a negative nAGQ) is not supported", call. = FALSE)
  formula <- formula(frame$frames$terms)
  table <- capture_frame_table(frame, frame$frames$mf, formula, frame$contrasts)
  arguments <- capture_cumulative_arguments(frame, table, formula, frame$link)
  crossed <- if (is.call(group) && identical(group[[1]], quote(`:`))) interaction(table$values[all.vars(group)], drop = TRUE)
  groups <- capture_variable(table, group, value = crossed)
  arguments$random <- list(.formula = bquote(~ 1 | .(groups)))
  arguments$nodes <- max(as.integer(frame$nAGQ), 1L)
  result <- NULL
  if (!is.null(fit)) {
    result <- capture_cumulative_result(fit, frame$frames$X)
    result$estimates <- c(result$estimates, keyed("random", abs(fit$ST[[1]]), "sd"))
    result[c("slack", "slack_reason")] <- list(0.05, "from modes that clmm finds loosely")
  }
  notes <- c(
    "clmm models P(y <= level) and this model P(y >= level), so the intercepts are its thresholds negated.",
    if (arguments$nodes == 1) "nodes=1 is Laplace's approximation, as in the script. Without it the likelihood is exact."
  )
  capture_model("orm", table, arguments, frame$frames$X, result, notes)
}

# The random terms, such as 1 | id, of a formula's right side.
capture_bars <- function(code) {
  if (!is.call(code) || identical(code[[1]], quote(I))) {
    return(NULL)
  }
  if (deparse1(code[[1]]) %in% c("|", "||")) list(code) else do.call(c, lapply(as.list(code)[-1], capture_bars))
}
