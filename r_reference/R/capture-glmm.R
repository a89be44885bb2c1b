# Readers for glmmTMB and MASS::glmmPQL; see capture.R. Both fits hold the rows that they used.

capture_reader_glmmTMB <- list(
  package = "glmmTMB", fitter = "glmmTMB",
  read = function(frame, fit) if (inherits(fit, "glmmTMB")) capture_tmb(fit, frame$data),
  restore = function(fit, data) list(data = data)
)

capture_reader_glmmPQL <- list(
  package = "MASS", fitter = "glmmPQL",
  read = function(frame, fit) if (!is.null(fit)) capture_pql(fit, formula(frame$Terms), frame$correlation),
  restore = function(fit, data) {
    list(Terms = eval(fit$call$fixed, environment(fit$terms)), correlation = fit$modelStruct$corStruct)
  }
)

capture_unless <- function(supported, ...) if (!supported) stop(..., " is not supported", call. = FALSE)

# Our name for a family. `names` maps R's to ours.
capture_family <- function(family, names) {
  name <- unname(names[sub("\\(.*", "", family$family)])
  capture_unless(!is.na(name), "the family ", family$family)
  link <- switch(name, binomial = "logit", gaussian = "identity", "log")
  capture_unless(family$link == link, "the ", family$link, " link for the family ", family$family)
  name
}

# The outcome's code. Proportions weighted by their trials become successes and failures.
capture_outcome <- function(table, response, family, weights, weights_code) {
  if (is.null(weights) || all(weights == 1)) {
    return(response)
  }
  y <- table$values[[deparse1(response)]]
  if (is.null(y)) y <- capture_rows(eval(response, table$data, table$env), table$rows)
  counted <- family == "binomial" && is.numeric(y) && !is.matrix(y) && all(abs(y * weights - round(y * weights)) < 1e-6)
  capture_unless(counted, "weighting rows, other than a binomial proportion by its trials,")
  code <- bquote(cbind(round(.(response) * .(weights_code)), round((1 - .(response)) * .(weights_code))))
  table$values[[deparse1(code)]] <- round(cbind(y, 1 - y) * weights)
  code
}

capture_pql <- function(fit, formula, correlation) {
  families <- c(
    poisson = "poisson", quasipoisson = "poisson", binomial = "binomial", quasibinomial = "binomial",
    gaussian = "gaussian", "Negative Binomial" = "negative_binomial"
  )
  family <- capture_family(fit$family, families)
  table <- capture_table(fit$data, environment(formula), seq_len(nrow(fit$data)), contrasts = fit$contrasts)
  response <- capture_outcome(table, formula[[2]], family, fit$data[["(weights)"]], fit$call$weights)
  fitted <- fit$modelStruct$corStruct
  arguments <- list(
    formula = capture_formula(table, formula[[3]], response), family = family,
    random = capture_random(table, fit$modelStruct$reStruct),
    correlation = if (!is.null(fitted)) capture_correlation(table, correlation, fitted),
    method = "PQL", theta = if (family == "negative_binomial") environment(fit$family$variance)$.Theta
  )
  values <- model.frame(formula, fit$data, drop.unused.levels = TRUE)
  contrasts <- fit$contrasts[intersect(names(fit$contrasts), names(values))]
  x <- model.matrix(formula, values, contrasts.arg = if (length(contrasts)) contrasts)
  result <- capture_linear_result(fit, fit$coefficients$fixed, class(fitted)[1], FALSE)
  capture_model("glmm", table, arguments, x, result[!names(result) %in% c("loglik", "slack", "slack_reason")])
}

capture_tmb <- function(fit, data) {
  info <- fit$modelInfo
  families <- c(poisson = "poisson", nbinom2 = "negative_binomial", binomial = "binomial", gaussian = "gaussian")
  family <- capture_family(info$family, families)
  capture_unless(identical(info$allForm$ziformula[[2]], 0), "zero inflation")
  dispersed <- family %in% c("gaussian", "negative_binomial")
  capture_unless(!dispersed || identical(info$allForm$dispformula[[2]], 1), "a dispersion formula")
  capture_unless(!isTRUE(info$REML), "REML in glmmTMB")
  capture_unless(!length(info$map) && !length(info$priors), "holding parameters with map, or giving them priors,")
  table <- capture_tmb_table(fit, data)
  fixed <- formula(fit, fixed.only = TRUE)
  response <- capture_outcome(table, fixed[[2]], family, fit$frame[["(weights)"]], fit$call$weights)
  latent <- capture_tmb_terms(table, fit)
  arguments <- list(
    formula = capture_formula(table, fixed[[3]], response), family = family,
    random = latent$random, correlation = latent$correlation
  )
  x <- glmmTMB::getME(fit, "X")
  coefficients <- glmmTMB::fixef(fit)$cond
  capture_unless(length(coefficients) == ncol(x), "a design matrix with collinear columns")
  estimates <- c(
    keyed("fixed", coefficients), latent$estimates,
    switch(family, gaussian = c("sigma: sigma" = sigma(fit)), negative_binomial = c("dispersion: theta" = sigma(fit)))
  )
  errors <- if (!is.null(fit$sdr)) keyed("fixed", sqrt(diag(vcov(fit)$cond)), names(coefficients))
  capture_model("glmm", table, arguments, as.matrix(x), list(loglik = -fit$fit$objective, estimates = estimates, se = errors))
}

# The user's table where it is at hand, since formulas can then be kept as written; otherwise the model frame.
capture_tmb_table <- function(fit, data) {
  values <- as.list(fit$frame)
  offsets <- startsWith(names(values), "offset(")
  values[sub("^offset\\((.*)\\)$", "\\1", names(values)[offsets])] <- values[offsets]
  rows <- if (is.data.frame(data)) match(row.names(fit$frame), row.names(data)) else NA
  if (anyNA(rows)) {
    data <- fit$frame
    rows <- seq_len(nrow(data))
  }
  contrasts <- attr(glmmTMB::getME(fit, "X"), "contrasts")
  capture_table(data, environment(formula(fit)), rows, contrasts = contrasts, values = values)
}

# glmmTMB's terms as nested levels of random effects and at most one process within them.
capture_tmb_terms <- function(table, fit) {
  terms <- capture_tmb_bars(fit)
  kinds <- vapply(terms, `[[`, "", "kind")
  classes <- c(us = "pdLogChol", diag = "pdDiag", homdiag = "pdIdent")
  serial <- kinds %in% c("ar1", "ou", "exp")
  capture_unless(all(serial | kinds %in% names(classes)), "the term ", kinds[!serial & !kinds %in% names(classes)][1], "()")
  capture_unless(sum(serial) <= 1, "more than one latent process")
  levels <- estimates <- groups <- list()
  outer <- NULL
  counts <- vapply(terms, function(term) nlevels(term$factor), 0)
  for (term in c(terms[!serial][order(counts[!serial])], terms[serial])) {
    nested <- is.null(outer) || nrow(unique(data.frame(outer, term$factor))) == nlevels(term$factor)
    capture_unless(nested, "a group such as ", deparse1(term$group), ", which does not lie within the other terms' groups,")
    if (is.null(outer) || nlevels(term$factor) > nlevels(outer)) {
      groups <- c(groups, capture_tmb_group(table, term, groups))
    }
    outer <- term$factor
    depth <- length(groups)
    if (term$kind %in% names(classes)) {
      block <- capture_structure(classes[[term$kind]], positional = list(capture_formula(table, term$effects)))
      levels[[as.character(depth)]] <- c(levels[[as.character(depth)]], list(block))
      pd <- get(classes[[term$kind]])(diag(length(term$columns)), nam = term$columns)
      described <- list(level = deparse1(groups[[depth]]), pd = pd, label = deparse1(term$effects))
      estimates <- c(estimates, list(block_values(described, term$covariance[, , drop = FALSE])))
    }
  }
  levels <- unname(Map(function(group, blocks) {
    structure <- if (length(blocks) == 1) blocks[[1]] else capture_structure("pdBlocked", positional = list(blocks))
    list(capture_column(table, group), structure)
  }, groups[seq_along(levels)], levels))
  process <- if (any(serial)) capture_tmb_process(table, terms[serial][[1]], groups)
  list(
    random = if (length(levels)) list(.levels = levels), correlation = process$correlation,
    estimates = c(unlist(estimates), process$estimates)
  )
}

capture_tmb_bars <- function(fit) {
  about <- fit$modelInfo$reTrms$cond
  structures <- fit$modelInfo$reStruc$condReStruc
  covariances <- if (length(structures)) glmmTMB::VarCorr(fit)$cond
  sizes <- vapply(structures, `[[`, 0, "blockNumTheta")
  parameters <- split(unname(glmmTMB::getME(fit, "theta")), rep(seq_along(sizes), sizes))
  lapply(seq_along(structures), function(i) {
    bar <- str2lang(names(structures)[i])
    list(
      kind = names(structures[[i]]$blockCode), effects = bar[[2]], group = bar[[3]], columns = about$cnms[[i]],
      factor = droplevels(about$flist[[attr(about$flist, "assign")[i]]]),
      covariance = covariances[[i]], parameters = parameters[[i]]
    )
  })
}

# Within `site`, the group `id:site` is just `id`. Any other interaction becomes a column.
capture_tmb_group <- function(table, term, outer) {
  parts <- strsplit(deparse1(term$group), ":", fixed = TRUE)[[1]]
  own <- setdiff(parts, vapply(outer, deparse1, ""))
  if (length(own) == 1 && own %in% names(table$data)) {
    return(as.name(own))
  }
  name <- make.names(deparse1(term$group))
  table$values[[name]] <- term$factor
  as.name(name)
}

capture_tmb_process <- function(table, term, groups) {
  parts <- terms(as.formula(call("~", term$effects)))
  label <- attr(parts, "term.labels")
  visit <- if (length(label) == 1) table$values[[label]]
  plain <- !attr(parts, "intercept") && (is.factor(visit) || is.character(visit))
  capture_unless(plain, "the term ", term$kind, "(", deparse1(term$effects), " | ...), which is not one factor plus 0,")
  code <- str2lang(label)
  step <- term$parameters[2]
  if (term$kind == "ar1") {
    # ar1() counts levels, whatever their labels are.
    time <- match(paste0(label, visit), term$columns)
    phi <- step / sqrt(1 + step^2)
  } else {
    places <- glmmTMB::parseNumLevels(levels(visit))
    capture_unless(ncol(places) == 1, "a process in more than one dimension")
    time <- places[as.integer(visit), 1]
    phi <- exp(-exp(if (term$kind == "ou") step else -step))
  }
  source <- if (is.call(code) && length(code) == 2) code[[2]]
  given <- tryCatch(capture_rows(eval(source, table$data, table$env), table$rows), error = function(condition) NULL)
  if (!is.numeric(given) || diff(range(given - time)) > 1e-12 * max(abs(time))) {
    source <- as.name(paste0(all.vars(code)[1], if (term$kind == "ar1") "_number" else "_time"))
    table$values[[deparse1(source)]] <- time
  }
  form <- capture_formula(table, source, groups = Reduce(function(outer, inner) call("/", outer, inner), groups), whole = TRUE)
  list(
    correlation = capture_structure(if (term$kind == "ar1") "corAR1" else "corCAR1", form = form),
    estimates = c("latent: sd" = exp(term$parameters[1]), "correlation: Phi" = phi)
  )
}
