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

# The request and the reply are the bytes of wire.R. The reply goes as integers, which rpy2 can copy at once.
answer_request <- function(request) {
  reply <- list(value = NULL, error = NULL, missing = NULL, warnings = list())
  keep_warning <- function(condition) {
    if (length(reply$warnings) < 50) {
      reply$warnings <<- c(reply$warnings, conditionMessage(condition))
    }
    tryInvokeRestart("muffleWarning")
  }
  with_part <- function(name, value) {
    bytes <- c(pack_value(replace(reply, name, list(value))), raw(3))
    readBin(bytes, "integer", length(bytes) %/% 4)
  }
  tryCatch(
    {
      request <- unpack_value(request)
      value <- withCallingHandlers(do.call(find_function(request[[1]]), request[[2]], quote = TRUE), warning = keep_warning)
      with_part("value", value)
    },
    packageNotFoundError = function(condition) with_part("missing", condition$package),
    error = function(condition) with_part("error", conditionMessage(condition))
  )
}

# Versions of R and of packages, without loading them; NULL for one that is missing.
package_versions <- function(packages) {
  version_of <- function(package) {
    if (isNamespaceLoaded(package)) {
      unname(getNamespaceVersion(package))
    } else if (nzchar(system.file(package = package))) {
      utils::packageDescription(package, fields = "Version")
    }
  }
  c(list(R = paste(R.version$major, R.version$minor, sep = ".")), sapply(packages, version_of, simplify = FALSE))
}
