# The gradient of a gls likelihood in the correlations of a corSymm, which are too many to difference in pairs.
# It fills the Hessian off its diagonal. The value, the slope and the diagonal are still nlme's.

# NULL unless the correlations themselves are the surface's leading coordinates.
unstructured_gradient <- function(surface, reml) {
  size <- length(surface$labels)
  if (surface$kind != "corSymm" || length(surface$blocks) || !is.finite(surface$lower[1])) {
    return(NULL)
  }
  lower <- lower.tri(diag(size))
  patterns <- NULL
  function(x) {
    model <- surface$model_at(x)
    if (is.null(patterns)) patterns <<- visit_patterns(as_list(getCovariate(model$structure$corStruct)))
    fit <- conditional_fit(model)
    columns <- cbind((model$y - model$x %*% fit$beta) / exp(x[[length(x)]]), if (reml) tcrossprod(model$x, fit$root))
    if (!is.null(model$structure$varStruct)) columns <- columns * varWeights(model$structure$varStruct)
    total <- matrix(0, size, size)
    correlation <- replace(total, lower, x[seq_len(sum(lower))])
    correlation <- correlation + t(correlation) + diag(size)
    for (pattern in patterns) {
      visits <- pattern$visits
      precision <- solve(correlation[visits, visits, drop = FALSE])
      solved <- precision %*% matrix(columns[pattern$rows, ], length(visits))
      total[visits, visits] <- total[visits, visits] + tcrossprod(solved) - pattern$count * precision
    }
    total[lower]
  }
}

# The series that share their visits, which nlme counts from 0, with their rows end to end.
visit_patterns <- function(series) {
  rows <- split(seq_len(sum(lengths(series))), rep(seq_along(series), lengths(series)))
  lapply(split(seq_along(series), vapply(series, paste, "", collapse = " ")), function(same) {
    list(visits = series[[same[1]]] + 1, rows = unlist(rows[same]), count = length(same))
  })
}
