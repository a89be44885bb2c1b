# Stands in for library(mostbridge) where the package is not installed:
#   source("r_reference/inst/attach.R", chdir = TRUE)

local({
  source("load.R", local = TRUE)
  package <- load_reference("..")
  if ("mostbridge" %in% search()) detach("mostbridge")
  attach(mget(package$.exports, package), name = "mostbridge", warn.conflicts = FALSE)
  invisible()
})
