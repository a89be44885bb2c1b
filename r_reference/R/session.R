# The R end of the Python bridge.

start_session <- function() {
  for (locale in c("C.UTF-8", "en_US.UTF-8", ".UTF-8")) {
    if (!l10n_info()[["UTF-8"]]) suppressWarnings(Sys.setlocale("LC_CTYPE", locale))
  }
}

find_function <- function(name) {
  parts <- strsplit(name, "::", fixed = TRUE)[[1]]
  if (length(parts) == 2) {
    return(getExportedValue(parts[1], parts[2]))
  }
  get(name, envir = environment(find_function), mode = "function")
}

answer_request <- function(name, arguments) {
  reply <- list(value = NULL, error = NULL, missing = NULL, warnings = list())
  keep_warning <- function(condition) {
    if (length(reply$warnings) < 50) {
      reply$warnings <<- c(reply$warnings, conditionMessage(condition))
    }
    tryInvokeRestart("muffleWarning")
  }
  tryCatch(
    withCallingHandlers(
      reply["value"] <- list(plain_value(do.call(find_function(name), arguments, quote = TRUE))),
      warning = keep_warning
    ),
    packageNotFoundError = function(condition) reply$missing <<- condition$package,
    error = function(condition) reply$error <<- conditionMessage(condition)
  )
  plain_value(reply)
}

# Reduces a value to the vectors, lists and attributes that cross to Python.
plain_value <- function(x) {
  if (is.null(x)) {
    return(NULL)
  }
  if (is.language(x)) {
    return(plain_value(paste(trimws(deparse(x, width.cutoff = 500L)), collapse = " ")))
  }
  if (!typeof(x) %in% c("double", "integer", "logical", "character", "list", "pairlist")) {
    stop("a value of type '", typeof(x), "' cannot be sent to Python", call. = FALSE)
  }
  class <- intersect(c("ordered", "factor", "data.frame", "AsIs"), oldClass(x))
  bare <- unclass(x)
  kept <- list(
    names = if (is.null(dim(bare))) names(bare), dim = dim(bare),
    levels = if (is.factor(x)) levels(x), class = if (length(class)) class
  )
  if (is.list(bare)) bare <- lapply(bare, plain_value)
  attributes(bare) <- NULL
  attributes(bare) <- lapply(Filter(Negate(is.null), kept), valid_text)
  valid_text(bare)
}

valid_text <- function(x) {
  if (is.character(x)) x[] <- iconv(enc2utf8(as.vector(x)), "UTF-8", "UTF-8", sub = "byte")
  x
}

# Versions of R and of packages, without loading them; NULL for one that is missing.
package_versions <- function(packages) {
  version_of <- function(package) {
    if (nzchar(system.file(package = package))) utils::packageDescription(package, fields = "Version")
  }
  c(list(R = as.character(getRversion())), sapply(packages, version_of, simplify = FALSE))
}
