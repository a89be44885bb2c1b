# The installed scripts of nlme, for migration.py. A page's examples run with the package attached, as in example().
nlme_scripts <- function(names, folder) {
  pages <- if (!all(startsWith(names, "ch"))) tools::Rd_db("nlme")
  lapply(names, function(name) {
    if (startsWith(name, "ch")) {
      return(system.file("scripts", paste0(name, ".R"), package = "nlme", mustWork = TRUE))
    }
    path <- file.path(folder, paste0(name, ".R"))
    tools::Rd2ex(pages[[paste0(name, ".Rd")]], path)
    writeLines(c("library(nlme)", readLines(path)), path)
    path
  })
}

invisible()
