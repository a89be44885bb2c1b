# State occupancy from rms and Hmisc alone, for tests/transition/test_against_hmisc.py.
# To write the golden again: Rscript validation/occupancy_reference.R most_bridge/datasets tests/transition/goldens/hmisc.csv

occupancy_transitions <- function(long) {
  long <- long[order(long$id, long$time), ]
  before <- function(x) stats::ave(x, long$id, FUN = function(own) c(NA, own[-length(own)]))
  long$yprev <- before(long$y)
  long$gap <- long$time - before(long$time)
  long[!is.na(long$yprev), ]
}

# The mean over `subjects` of soprobMarkovOrdm. Its standard errors come from differences of that function in the
# coefficients, and from robcov's covariance.
occupancy_case <- function(name, formula, rows, subjects, times, family = "logistic", gap = NULL, se = FALSE) {
  fit <- rms::orm(formula, data = rows, family = family, x = TRUE, y = TRUE, eps = 1e-10)
  levels <- sort(unique(rows$y))
  at <- function(coefficients) {
    fit$coefficients[] <- coefficients
    each <- lapply(seq_len(nrow(subjects)), function(i) {
      Hmisc::soprobMarkovOrdm(fit, subjects[i, ], times, levels, absorb = max(levels), gap = gap)
    })
    as.vector(t(Reduce(`+`, each))) / nrow(subjects)
  }
  estimate <- stats::coef(fit)
  error <- NA
  if (se) {
    slopes <- apply(diag(1e-5, length(estimate)), 2, function(step) (at(estimate + step) - at(estimate - step)) / 2e-5)
    covariance <- as.matrix(stats::vcov(rms::robcov(fit, rows$id), intercepts = "all"))
    error <- sqrt(rowSums((slopes %*% covariance) * slopes))
  }
  data.frame(case = name, time = rep(times, each = length(levels)), state = levels, estimate = at(estimate), se = error)
}

occupancy_reference <- function(folder) {
  suppressMessages(library(rms))
  trial <- occupancy_transitions(utils::read.csv(file.path(folder, "ordinal_trial.csv")))
  cav <- utils::read.csv(file.path(folder, "cav.csv"))
  cav <- occupancy_transitions(transform(cav, id = PTNUM, time = years, y = state))
  entering <- function(rows, count, columns) utils::head(rows[!duplicated(rows$id), c("yprev", columns)], count)
  as_factor <- function(rows) transform(rows, yprev = factor(yprev))
  rbind(
    occupancy_case(
      "trial-factor", y ~ yprev + time * tx, as_factor(trial), data.frame(yprev = "3", tx = "treated"), 1:8, se = TRUE
    ),
    occupancy_case("trial-probit", y ~ yprev * time + tx, trial, entering(trial, 6, "tx"), 1:8, family = "probit"),
    occupancy_case(
      "cav", y ~ yprev + gap + time + dage + sex, as_factor(cav), entering(as_factor(cav), 5, c("dage", "sex")),
      c(1, 2, 4, 5, 8), gap = "gap"
    )
  )
}

if (sys.nframe() == 0) {
  paths <- commandArgs(trailingOnly = TRUE)
  found <- occupancy_reference(paths[1])
  versions <- vapply(c("rms", "Hmisc"), function(name) paste(name, utils::packageVersion(name)), "")
  lines <- utils::capture.output(utils::write.csv(found, row.names = FALSE))
  writeLines(c(paste("# format 1;", paste(versions, collapse = ", ")), lines), paths[2])
}
