# Running the script that Python builds for a model: the same steps and call that `to_r()` prints.
#
# A `script` is a list: `data`; `steps`, expressions that each give a new `data`; `call`, the fit;
# `functions`, the package of each function that the formulas need; and `aliases`, the true name of
# each column that was renamed because nlme cannot take it.

# An environment in which `data` is the prepared table. Row names are positions in the caller's table.
run_steps <- function(script) {
  # nlme loses the environment of every formula but the first, so these must be on the search path.
  for (name in names(script$functions)) {
    assign(name, getExportedValue(script$functions[[name]], name), envir = .AutoloadEnv)
  }
  # Text levels made inside a formula sort as in English, whatever the machine's locale.
  if (capabilities("ICU")) icuSetCollate(locale = "en_US")
  scope <- new.env(parent = environment(run_steps))
  scope$data <- script$data
  for (step in script$steps) scope$data <- eval(step, scope)
  scope
}

# The arguments of the script's call, evaluated. Python names them all.
call_arguments <- function(script, scope) lapply(as.list(script$call)[-1], eval, envir = scope)

# Puts the columns' true names back in the names of everything in a reply.
restore_names <- function(reply, aliases) {
  if (!length(aliases)) {
    return(reply)
  }
  if (is.list(reply)) reply[] <- lapply(reply, restore_names, aliases)
  if (!is.null(names(reply))) {
    for (alias in rev(names(aliases))) names(reply) <- gsub(alias, aliases[[alias]], names(reply), fixed = TRUE)
  }
  reply
}

# The native estimates in the order of R's `names`, or NULL if the two have different parameters.
matching_point <- function(estimates, names, aliases) {
  wanted <- names(restore_names(setNames(nm = names), aliases))
  if (setequal(wanted, names(estimates))) setNames(unlist(estimates)[wanted], names)
}

# Stands for the optimum when there is no point to examine, so that the comparison can name the difference.
unexamined <- function(names) list(estimates = setNames(rep(NA_real_, length(names)), names))
