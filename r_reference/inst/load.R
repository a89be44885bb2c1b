# Loads this package from its source folder, without installing it.

load_reference <- function(path) {
  path <- normalizePath(path, mustWork = TRUE)
  namespace <- parseNamespaceFile(basename(path), dirname(path))
  imports <- new.env(parent = .BaseNamespaceEnv)
  for (import in namespace$imports) {
    from <- import[[1]]
    for (name in if (is.list(import)) import[[2]] else getNamespaceExports(from)) {
      assign(name, getExportedValue(from, name), envir = imports)
    }
  }
  package <- new.env(parent = imports)
  for (file in list.files(file.path(path, "R"), "[.]R$", full.names = TRUE)) {
    sys.source(file, package, keep.source = FALSE, toplevel.env = globalenv())
  }
  methods <- namespace$S3methods
  for (i in seq_len(nrow(methods))) {
    generic <- methods[i, 1]
    method <- package[[paste(generic, methods[i, 2], sep = ".")]]
    registerS3method(generic, methods[i, 2], method, envir = package)
  }
  package$.exports <- namespace$exports
  package
}
