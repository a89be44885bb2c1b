# Times each statement of a script that makes one gls or lme fit, by its line, at its fastest.
# Only assignments and settings are run.
time_script <- function(path, repeats) {
  statements <- parse(path, keep.source = TRUE)
  scope <- globalenv()
  times <- list()
  for (i in seq_along(statements)) {
    code <- statements[[i]]
    while (is.call(code) && identical(code[[1]], quote(`(`))) code <- code[[2]]
    head <- if (is.call(code)) deparse(code[[1]])[1] else ""
    if (!head %in% c("<-", "library", "options", "lme", "gls", "update") || any(grepl("^simulate", all.names(code)))) next
    value <- if (head == "<-") code[[3]] else code
    run <- function() suppressWarnings(suppressMessages(eval(value, scope)))
    if (any(c("lme", "gls", "update") %in% all.names(value)) && inherits(try(run(), silent = TRUE), c("lme", "gls"))) {
      seconds <- replicate(repeats, {
        start <- Sys.time()
        run()
        as.numeric(Sys.time() - start, units = "secs")
      })
      times[[as.character(attr(statements, "srcref")[[i]][[1]])]] <- min(seconds)
    }
    try(suppressWarnings(suppressMessages(eval(code, scope))), silent = TRUE)
  }
  times
}
invisible(NULL)
