# Times benchmark code by the rule of `in_python` in workload.py. The reference package's functions are in scope.
time_code <- function(d, code, answer, setup, seconds, repeats) {
  scope <- new.env(parent = parent.frame())
  scope$d <- d
  suppressMessages(eval(parse(text = setup), scope))
  job <- parse(text = code)
  times <- numeric()
  while (!length(times) || (sum(times) < seconds && length(times) < repeats) || (length(times) < 4 && sum(times) < 5)) {
    start <- Sys.time()
    scope$result <- eval(job, scope)
    times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
  }
  list(seconds = stats::median(if (length(times) > 1) times[-1] else times), answer = eval(parse(text = answer), scope))
}
invisible(NULL)
