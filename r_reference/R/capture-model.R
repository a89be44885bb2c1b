# Describing a captured model to Python.
#
# Each variable of a formula, such as `log(dose)`, is replaced by a placeholder and sent with its text and R's values.
# Python uses the text where it gets the same values from it, and R's values otherwise.

# Variables are evaluated in `data` and `env`, as the fitter did, and `rows` are those that it used, in the user's order.
# `contrasts` overrides a factor's own, and `values` holds variables that are already evaluated at those rows.
capture_table <- function(data, env, rows, size = NROW(data), contrasts = NULL, values = NULL) {
  list2env(list(
    data = data, env = env, rows = rows, size = size, contrasts = contrasts, values = values,
    variables = list(), columns = list()
  ))
}

# `model` is the Python function, and `arguments` are its own: plain values, lists, or the results of capture_formula,
# capture_column and capture_structure. `x` is R's design matrix at the table's rows. `result` is NULL if R failed, or has
# `loglik`, and `estimates` and optionally `se`, `lower`, `upper`, named "component: name". If R's printed log-likelihood
# is not quite that of its estimates, `slack` is how far off it may be, and `slack_reason` why. If parameters can be
# held, `free` is the number that R estimated.
capture_model <- function(model, table, arguments, x, result, notes = NULL) {
  force(arguments)
  variables <- lapply(table$variables, function(variable) replace(variable, "value", list(capture_values(variable$value))))
  list(
    model = model, arguments = Filter(Negate(is.null), arguments), variables = variables, columns = table$columns,
    x = unname(x), x_names = I(colnames(x)), result = result, notes = as.list(notes)
  )
}

capture_structure <- function(class, ..., positional = list()) {
  list(.structure = class, .positional = unname(positional), .named = Filter(Negate(is.null), list(...)))
}

capture_operators <- c("+", "-", "*", "/", ":", "^", "(", "%in%", "offset")

# A model formula. `groups` stand after a bar, and `whole` takes the right side as one arithmetic expression.
capture_formula <- function(table, right, response = NULL, groups = NULL, whole = FALSE) {
  terms <- function(code, operators, coded) {
    if (is.numeric(code) || identical(code, quote(fitted(.)))) {
      code
    } else if (is.call(code) && is.name(code[[1]]) && as.character(code[[1]]) %in% operators) {
      as.call(c(code[[1]], lapply(code[-1], terms, if (!identical(code[[1]], quote(offset))) operators, coded)))
    } else {
      capture_variable(table, code, coded)
    }
  }
  right <- terms(right, if (!whole) capture_operators, !whole)
  if (!is.null(groups)) right <- call("|", right, terms(groups, c("/", "*", "("), FALSE))
  list(.formula = as.call(c(quote(`~`), if (!is.null(response)) capture_variable(table, response), right)))
}

# An argument that names a column: a variable, or `value` at the table's rows under the name `code`.
capture_column <- function(table, code, value = NULL) list(.column = capture_variable(table, code, value = value))

capture_variable <- function(table, code, coded = FALSE, value = NULL) {
  text <- deparse1(code)
  if ("." %in% all.vars(code)) stop(text, " uses the fit itself, of which only fitted(.) is supported", call. = FALSE)
  key <- paste0("v", match(text, c(vapply(table$variables, `[[`, "", "text"), text)))
  variable <- table$variables[[key]]
  if (is.null(variable)) {
    if (is.null(value)) value <- table$values[[text]]
    if (is.null(value)) value <- table$values[[sprintf("offset(%s)", text)]]
    whole <- if (is.null(value)) eval(code, table$data, table$env) else value
    if (is.null(value)) value <- capture_rows(whole, table$rows)
    codes <- c(capture_inputs(table, code))
    codes <- vapply(c(codes, capture_with_knots(codes[[1]], whole)), deparse1, "", backtick = TRUE, control = "digits17")
    variable <- list(text = text, codes = I(codes), value = value)
  }
  if (coded && (is.factor(variable$value) || is.character(variable$value) || is.logical(variable$value))) {
    variable$contrast <- capture_contrast(variable$value, table$contrasts[[text]])
  }
  table$variables[[key]] <- variable
  as.name(key)
}

# Knots that were placed before some rows were dropped must be stated.
capture_with_knots <- function(code, value) {
  if (!is.call(code) || length(code) < 2) {
    return(NULL)
  }
  stated <- lapply(attributes(value), function(each) if (is.numeric(each)) as.numeric(each))
  if (identical(attr(value, "assume"), "rcspline")) {
    call("rcs", code[[2]], stated$parms)
  } else if (inherits(value, "ns")) {
    call("ns", code[[2]], knots = stated$knots, Boundary.knots = stated$Boundary.knots)
  }
}

capture_rows <- function(value, rows) if (is.matrix(value)) value[rows, , drop = FALSE] else value[rows]

# Keeps the columns that an expression reads, and returns it with the constants that it reads written out.
capture_inputs <- function(table, code) {
  constants <- list()
  for (name in setdiff(all.vars(code), names(table$columns))) {
    value <- tryCatch(eval(as.name(name), table$data, table$env), error = function(condition) NULL)
    if (!is.atomic(value) || !is.null(dim(value))) value <- NULL
    column <- if (!is.null(table$values[[name]])) table$values[[name]] else if (length(value) == table$size) value[table$rows]
    if (length(column)) {
      if (!is.matrix(column) && !anyNA(column)) table$columns[[name]] <- capture_values(column)
    } else if (length(value) && length(value) <= 50 && !is.object(value) && !identical(value, pi)) {
      constants[[name]] <- unname(if (is.integer(value)) as.numeric(value) else value)
    }
  }
  do.call(substitute, list(code, constants))
}

# Numbers, logicals, a matrix, or a factor of the levels in use.
capture_values <- function(value) {
  if (is.factor(value) || is.character(value)) {
    value <- factor(unname(value), exclude = NULL)
    levels(value)[is.na(levels(value))] <- "<NA>"
    return(value)
  }
  if (is.matrix(value) && ncol(value) > 1) {
    return(matrix(as.numeric(value), nrow(value)))
  }
  I(if (is.logical(value)) as.vector(value) else as.numeric(value))
}

capture_contrast <- function(value, chosen) {
  if (!is.factor(value) || !all(levels(value) %in% value)) value <- factor(value, exclude = NULL)
  if (nlevels(value) < 2) {
    return(NULL)
  }
  if (!is.null(chosen)) contrasts(value, if (is.matrix(chosen)) ncol(chosen)) <- chosen
  unname(as.matrix(contrasts(value)))
}
