# Reading and setting the parameters of nlme's variance functions and random effects on their natural scale.

# A row for each parameter, the free ones in nlme's order: name, value, whether it is held, and its scale.
variance_table <- function(object, prefix = "") {
  if (inherits(object, "varComb")) {
    return(do.call(rbind, unname(Map(variance_table, unclass(object), paste0(prefix, names(object), ".")))))
  }
  kind <- class(object)[1]
  values <- if (kind != "varFixed") coef(object, unconstrained = FALSE, allCoef = TRUE)
  strata <- attr(object, "groupNames")
  if (kind == "varIdent") {
    values <- values[-1]
    names <- base <- strata[-1]
  } else {
    base <- switch(kind,
      varPower = "power", varExp = "expon", varConstPower = c("const", "power"), varConstProp = c("const", "prop")
    )
    stratified <- !is.null(getGroupsFormula(object))
    base <- rep(base, each = if (stratified) length(strata) else 1)
    names <- if (stratified) sprintf("%s[%s]", base, strata) else base
  }
  if (!length(values)) {
    return(NULL)
  }
  values <- as.vector(t(values))
  data.frame(
    name = paste0("variance: ", prefix, names),
    value = ifelse(kind == "varConstProp" & base == "prop", abs(values), values),
    held = as.vector(t(attr(object, "whichFix"))), log = kind == "varIdent" | base == "const"
  )
}

variance_values <- function(object) {
  table <- variance_table(object)
  setNames(table$value, table$name)
}

variance_part <- function(object) {
  table <- variance_table(object)
  list(
    names = table$name, coordinates = identity, values = identity, lower = ifelse(table$log, 0, -Inf), upper = Inf,
    held = setNames(table$value, table$name)[table$held],
    at = function(x, object) {
      x[table$log] <- finite_log(x[table$log])
      if (!all(table$held)) coef(object) <- unname(x[!table$held])
      object
    }
  )
}

# The pdMat blocks of a reStruct in the order of Z's columns, each with its level's name.
random_blocks <- function(effects) {
  flatten <- function(pd) if (inherits(pd, "pdBlocked")) do.call(c, lapply(unclass(pd), flatten)) else list(pd)
  blocks <- lapply(names(effects), function(level) {
    lapply(flatten(effects[[level]]), function(pd) list(level = level, pd = pd))
  })
  do.call(c, blocks)
}

# The standard deviations and correlations that a block's class leaves free, from its covariance.
block_values <- function(block, covariance) {
  terms <- Names(block$pd)
  sd <- sqrt(diag(covariance))
  pairs <- which(lower.tri(covariance), arr.ind = TRUE)
  correlations <- pmin(pmax(covariance[pairs] / (sd[pairs[, 1]] * sd[pairs[, 2]]), -1), 1)
  names(sd) <- sprintf("sd(%s)", terms)
  names(correlations) <- sprintf("cor(%s,%s)", terms[pairs[, "col"]], terms[pairs[, "row"]])
  values <- switch(class(block$pd)[1],
    pdDiag = sd,
    pdIdent = setNames(sd[1], sprintf("sd(%s)", if (length(terms) == 1) terms else block$label)),
    pdCompSymm = setNames(c(sd[1], correlations[1]), sprintf(c("sd(%s)", "cor(%s)"), block$label)),
    c(sd, correlations)
  )
  keyed(paste("random:", block$level), values)
}

# Coordinates are those of a square root of the covariance. They have no bounds, and a variance of 0 or a
# correlation of 1 is an ordinary point in them, where the Hessian shows whether it is a maximum.
random_part <- function(block) {
  size <- length(Names(block$pd))
  lower <- lower.tri(diag(size), diag = TRUE)
  mean <- matrix(1 / size, size, size)
  kind <- class(block$pd)[1]
  root <- switch(kind,
    pdDiag = ,
    pdIdent = function(x) diag(x, size),
    pdCompSymm = function(x) x[1] * mean + x[2] * (diag(size) - mean),
    function(x) replace(diag(size), lower, x)
  )
  coordinates <- function(values) {
    values[is.na(values)] <- 0
    switch(kind,
      pdDiag = ,
      pdIdent = values,
      pdCompSymm = values[1] * sqrt(pmax(1 + c(size - 1, -1) * values[2], 0)),
      (values[seq_len(size)] * correlation_root(values[-seq_len(size)], size))[lower]
    )
  }
  list(
    names = names(block_values(block, diag(size))), coordinates = coordinates, lower = -Inf, upper = Inf,
    values = function(x) block_values(block, tcrossprod(root(x))), at = root
  )
}

# A lower triangular root of a correlation matrix that may be singular.
correlation_root <- function(correlations, size) {
  matrix <- diag(size)
  matrix[lower.tri(matrix)] <- correlations
  spectrum <- eigen(matrix, symmetric = TRUE)
  upper <- qr.R(qr(sqrt(pmax(spectrum$values, 0)) * t(spectrum$vectors), tol = 0))
  t(upper * ifelse(diag(upper) < 0, -1, 1))
}
