# Readers for gls, lme and rms::Gls; see capture.R. Their frames hold the rows used, sorted by group.

capture_reader_gls <- list(
  package = "nlme", fitter = "gls",
  read = function(frame, fit) capture_linear(frame, fit, frame$model, frame$dataMod),
  restore = function(fit, data) capture_restore_linear(fit, data, names(fit$residuals))
)

capture_reader_Gls <- list(
  package = "rms", fitter = "Gls",
  read = function(frame, fit) {
    notes <- if (isTRUE(fit$B > 0)) "The bootstrap of Gls is not migrated: the standard errors are the model's own."
    capture_linear(frame, fit, frame$model, frame$dataMod, notes = notes)
  },
  restore = capture_reader_gls$restore
)

capture_reader_lme <- list(
  package = "nlme", fitter = "lme.formula", via = c("lme.lmList", "lme.groupedData"),
  read = function(frame, fit) capture_linear(frame, fit, frame$fixed, frame$dataMix, frame$reSt),
  restore = function(fit, data) capture_restore_linear(fit, data, rownames(fit$residuals))
)

capture_restore_linear <- function(fit, data, rows) {
  if (is.null(data)) {
    return(NULL)
  }
  data <- droplevels(capture_fitted_rows(as.data.frame(data), rows))
  formula <- formula(fit$terms)
  if (inherits(fit, "Gls")) formula <- capture_rms_formula(formula, fit$Design, asNamespace("rms"))
  structure <- fit$modelStruct
  values <- model.frame(formula, data)
  contrasts <- as.list(fit$contrasts)[intersect(names(fit$contrasts), names(values))]
  # nlme does not record how logical and text variables were coded, but its fitted values show it.
  unrecorded <- setdiff(names(Filter(function(each) is.logical(each) || is.character(each), values[-1])), names(contrasts))
  coefficients <- if (is.null(structure$reStruct)) fit$coefficients else fit$coefficients$fixed
  for (choice in c("contr.sum", "contr.helmert", "contr.SAS", "contr.poly", "contr.treatment")) {
    contrasts[unrecorded] <- choice
    x <- model.matrix(formula, values, contrasts.arg = if (length(contrasts)) contrasts)
    if (inherits(fit, "Gls")) x <- x[, c("(Intercept)", capture_rms_columns(values, colnames(x))), drop = FALSE]
    if (ncol(x) == length(coefficients) && isTRUE(all.equal(c(x %*% coefficients), unname(as.matrix(fit$fitted)[, 1])))) break
  }
  list(
    model = formula, fixed = formula, dataMod = data, dataMix = data, origOrder = row.names(data), X = x,
    reSt = structure$reStruct, correlation = structure$corStruct, weights = structure$varStruct, method = fit$method,
    controlvals = list(sigma = if (isTRUE(attr(structure, "fixedSigma"))) fit$sigma else 0), coding = c(contrasts, fit$contrasts)
  )
}

# The rows of a table that a saved fit used. A table from Python is numbered from 1, whatever R's row names were.
capture_fitted_rows <- function(data, rows) {
  found <- match(rows, row.names(data))
  if (!anyNA(found) && (nrow(data) > length(rows) || .row_names_info(data) > 0)) {
    return(data[found, , drop = FALSE])
  }
  if (nrow(data) != length(rows)) {
    stop("the fit used ", length(rows), " rows, which are not among the table's; pass just those rows", call. = FALSE)
  }
  data
}

capture_linear <- function(frame, fit, formula, data, effects = NULL, notes = NULL) {
  if (!is.matrix(frame$X)) {
    return(NULL)
  }
  rows <- match(frame$origOrder, row.names(data))
  table <- capture_table(data, environment(formula), rows, contrasts = frame$coding)
  correlation <- frame$correlation
  weights <- if (!is.null(frame$weights)) varFunc(frame$weights)
  arguments <- list(
    formula = capture_formula(table, formula[[3]], formula[[2]]),
    random = if (!is.null(effects)) capture_random(table, effects),
    correlation = if (!is.null(correlation)) capture_correlation(table, correlation, fit$modelStruct$corStruct),
    weights = if (!is.null(weights)) capture_variance(table, weights),
    method = if (frame$method != "REML") frame$method,
    sigma = if (frame$controlvals$sigma > 0) frame$controlvals$sigma
  )
  x <- frame$X[rows, , drop = FALSE]
  result <- NULL
  if (!is.null(fit)) {
    coefficients <- if (is.null(effects)) fit$coefficients else fit$coefficients$fixed
    if (length(coefficients) == ncol(x)) colnames(x) <- names(coefficients)
    if (length(coefficients) < ncol(x) && frame$method == "REML") {
      stop("with singular.ok, R's restricted likelihood counts the collinear columns; remove them", call. = FALSE)
    }
    x <- x[, names(coefficients), drop = FALSE]
    result <- capture_linear_result(fit, coefficients, class(correlation)[1], !is.null(arguments$sigma))
    result$free <- length(coefficients) + length(coef(fit$modelStruct)) + is.null(arguments$sigma)
  }
  capture_model(if (is.null(effects)) "gls" else "lme", table, arguments, x, result, notes)
}

capture_linear_result <- function(fit, coefficients, kind, fixed_sigma) {
  structure <- fit$modelStruct
  mixed <- !is.null(structure$reStruct)
  blocks <- do.call(c, lapply(rev(names(structure$reStruct)), function(level) random_blocks(structure$reStruct[level])))
  random <- lapply(blocks, function(block) {
    block$label <- deparse1(formula(block$pd)[[2]])
    block_values(block, fit$sigma^2 * as.matrix(block$pd))
  })
  variance <- structure$varStruct
  estimates <- c(
    keyed("fixed", coefficients), unlist(random),
    if (!is.null(structure$corStruct)) capture_correlation_values(structure$corStruct),
    if (!is.null(variance) && !is.null(variance_table(variance))) variance_values(variance),
    "sigma: sigma" = fit$sigma
  )
  inflation <- if (mixed && fit$method == "ML") fit$dims$N / (fit$dims$N - length(coefficients)) else 1
  errors <- sqrt(inflation * diag(if (mixed) fit$varFix else fit$varBeta))
  result <- list(loglik = fit$logLik, estimates = estimates, se = keyed("fixed", errors, names(coefficients)))
  if (mixed && fixed_sigma) {
    result[c("slack", "slack_reason")] <- list(Inf, "which lme misstates when sigma is fixed")
  } else if (!is.null(variance) && needUpdate(variance)) {
    result[c("slack", "slack_reason")] <- list(0.05, "at its own last weights from fitted(.)")
  }
  c(result, tryCatch(printed_limits(fit, estimates), error = function(condition) NULL))
}

# Python names them, by position.
capture_correlation_values <- function(object) {
  values <- if (inherits(object, "corLagMidpoint")) coef(object, FALSE, allCoef = TRUE) else coef(object, FALSE)
  keyed("correlation", values, seq_along(values))
}

capture_random <- function(table, effects) {
  covariance <- function(pd) {
    if (inherits(pd, "pdBlocked")) {
      return(capture_structure("pdBlocked", positional = list(unname(lapply(unclass(pd), covariance)))))
    }
    form <- formula(pd)
    if (is.list(form)) stop("a list of formulas in ", class(pd)[1], " is not supported", call. = FALSE)
    capture_structure(class(pd)[1], positional = list(capture_formula(table, form[[length(form)]])))
  }
  levels <- lapply(rev(names(effects)), function(level) {
    group <- if (level %in% names(table$data)) as.name(level) else str2lang(level)
    list(capture_column(table, group), covariance(effects[[level]]))
  })
  list(.levels = levels)
}

capture_correlation <- function(table, object, fitted) {
  kind <- class(object)[1]
  spatial <- inherits(object, "corSpatial")
  fixed <- isTRUE(attr(object, "fixed"))
  natural <- function() {
    signif(unname(capture_correlation_values(if (is.null(fitted)) Initialize(object, table$data) else fitted)), 15)
  }
  given <- as.numeric(unclass(object))
  # A start is kept only where the likelihood can have several peaks.
  value <- if (kind %in% c("corFloorExp", "corExpNonIso", "corLinTime")) {
    if (fixed || any(given != 0)) given
  } else if (fixed) {
    natural()
  } else if (spatial && length(given)) {
    if (is.null(attr(object, "minD"))) given else natural()
  } else if (kind == "corARMA" && any(given != 0)) {
    signif(unname(coef(object, FALSE)), 10)
  }
  held <- attr(object, "held")
  form <- capture_formula(
    table, getCovariateFormula(object)[[2]],
    groups = getGroupsFormula(object)[[2]], whole = !spatial
  )
  capture_structure(kind,
    value = value, form = form,
    fixed = if (fixed) TRUE else if (any(held)) as.list(coef(object, FALSE, allCoef = TRUE)[held]),
    p = if (kind == "corARMA") as.integer(attr(object, "p")), q = if (kind == "corARMA") as.integer(attr(object, "q")),
    nugget = if (isTRUE(attr(object, "nugget"))) TRUE,
    metric = if (spatial && attr(object, "metric") != "euclidean") attr(object, "metric")
  )
}

capture_variance <- function(table, object) {
  kind <- class(object)[1]
  if (kind == "varComb") {
    return(capture_structure(kind, positional = lapply(unclass(object), capture_variance, table = table)))
  }
  if (!kind %in% c("varFixed", "varIdent", "varPower", "varExp", "varConstPower", "varConstProp")) {
    stop("the variance function ", kind, " is not supported", call. = FALSE)
  }
  if (kind == "varIdent" && is.null(getGroupsFormula(object))) {
    return(capture_structure(kind))
  }
  covariate <- if (kind == "varIdent") 1 else getCovariateFormula(object)[[2]]
  form <- capture_formula(table, covariate, groups = getGroupsFormula(object)[[2]], whole = TRUE)
  if (kind == "varFixed") {
    return(capture_structure(kind, positional = list(form)))
  }
  start <- variance_table(if (is.null(attr(object, "weights"))) Initialize(object, table$data) else object)
  if (kind == "varConstPower" && all(start$held)) {
    stop("nlme ignores a varConstPower with every parameter fixed, so R did not fit the model as written", call. = FALSE)
  }
  names <- sub("variance: ", "", start$name, fixed = TRUE)
  by_stratum <- function(chosen, labels) if (any(chosen)) as.list(setNames(signif(start$value, 15), labels)[chosen])
  if (kind == "varIdent") {
    # Starting values decide which stratum is the reference.
    value <- if (length(object)) by_stratum(!start$held, names)
    return(capture_structure(kind, value = value, form = form, fixed = by_stratum(start$held, names)))
  }
  parameter <- sub("(?s)\\[.*", "", names, perl = TRUE)
  held <- lapply(setNames(nm = unique(parameter[start$held])), function(each) {
    values <- by_stratum(start$held & parameter == each, substring(names, nchar(parameter) + 2, nchar(names) - 1))
    if (is.null(getGroupsFormula(object))) values[[1]] else values
  })
  capture_structure(kind, form = form, fixed = if (length(held)) if (startsWith(kind, "varConst")) held else held[[1]])
}

# R's likelihood and fitted covariance at the estimates that a script got, for linear_reference.
capture_linear_at <- function(captured, surface, aliases) {
  point <- matching_point(captured[!startsWith(as.character(names(captured)), "fixed: ")], surface$names, aliases)
  if (is.null(point)) {
    return(NULL)
  }
  x <- surface$coordinates(point)
  tryCatch(
    list(loglik = surface$loglik(x), extras = covariance_summary(surface$model_at(x), point[["sigma: sigma"]])),
    error = function(condition) NULL
  )
}
