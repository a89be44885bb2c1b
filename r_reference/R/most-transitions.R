#' From long data to transitions
#'
#' Sorts the rows by subject and time, and sets each follow-up beside the state before it. Rows
#' without a subject or a time, baselines, rows after an absorbing state, and transitions with a
#' missing outcome at either end are dropped. Row names are kept.
#'
#' @param data A data frame with a row for each visit.
#' @param y A one-sided formula for the outcome.
#' @param subject,time Names of columns.
#' @param previous If the rows are transitions already, the name of the column with the previous state.
#' @param absorbing States that end a subject's rows.
#' @param needed Names of further columns in which a row must have a value.
#' @param elapsed The name to give to the time since the subject's first follow-up.
#' @return The follow-up rows with `elapsed`, `y0`, `occasion` and, without `previous`, `yprev` and
#'   `gap`. A column that `data` has already is left as it is.
#' @examples
#' head(most_transitions(Milk, ~protein, "Cow", "Time"))
#' @export
most_transitions <- function(data, y, subject, time, previous = NULL, absorbing = NULL, needed = NULL,
                             elapsed = "elapsed") {
  data <- as.data.frame(data)
  data <- data[complete.cases(data[c(subject, time)]), , drop = FALSE]
  data <- data[order(data[[subject]], data[[time]]), , drop = FALSE]
  # A lag made by shifting a long table is empty in each first row, which is the baseline.
  later <- duplicated(data[[subject]])
  if (!is.null(previous) && all(is.na(data[[previous]][!later]))) data <- data[later, , drop = FALSE]
  unordered <- function(x) if (is.factor(x)) factor(x, levels(x), ordered = FALSE) else x
  outcome <- eval(y[[2]], data, environment(y))
  outcome <- unordered(if (is.matrix(outcome)) outcome[, 1] else outcome)
  times <- data[[time]]
  row <- seq_len(nrow(data))
  first <- match(data[[subject]], data[[subject]])
  if (is.null(previous)) {
    before <- ifelse(row == first, NA, row - 1)
    lag <- outcome[before]
    added <- list(yprev = lag, y0 = outcome[first], gap = times - times[before], occasion = row - first)
    since <- times - times[first + 1]
  } else {
    lag <- data[[previous]] <- unordered(data[[previous]])
    added <- list(y0 = lag[first], occasion = row - first + 1)
    since <- times - times[first]
  }
  added[[elapsed]] <- since
  new <- setdiff(names(added), names(data))
  data[new] <- added[new]
  enters <- as.character(outcome) %in% as.character(absorbing)
  ended <- ave(enters, first, FUN = cumsum) > enters | as.character(lag) %in% as.character(absorbing)
  kept <- !ended & !is.na(outcome) & !is.na(lag) & complete.cases(data[c(subject, needed)])
  droplevels(data[kept, , drop = FALSE])
}

# The weight of the random effect at each time since a subject's first follow-up. As 0^0 is 1, rho = 0 is a step.
decay_weights <- function(elapsed, first, limit, rho) limit + (first - limit) * rho^elapsed

# rho is bounded by a half-life of ten times the longest follow-up.
largest_rho <- function(elapsed) 0.5^(1 / (10 * max(elapsed)))
