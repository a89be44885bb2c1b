# Running a user's script, and recording each fit as it is made.
#
# A fitting function has a reader, `capture_reader_<name>`, which is a list:
#   `package`, `fitter`  the function to watch;
#   `via`                functions of that package that only pass the user's call on to it;
#   `keep`               arguments that the fitter overwrites, whose first values `read` finds in `frame$.kept`;
#   `read(frame, fit)`   the model, from the fitter's own variables when it ends; `fit` is NULL if it failed;
#   `restore(fit, data)` those variables, for a fit that was saved.
# `read` returns `capture_model(...)`, or NULL if the call was not for a fit. It stops if we cannot express the model.

capture_readers <- function() {
  package <- environment(capture_readers)
  names <- ls(package, pattern = "^capture_reader_")
  setNames(mget(names, package), sub("capture_reader_", "", names))
}

# Each fit is saved in `folder` at once, so that it outlives a crash of R.
capture_script <- function(path, folder, most_fits) {
  state <- list2env(list(folder = folder, most_fits = most_fits, count = 0, internal = character(0), watching = TRUE))
  readers <- capture_readers()
  state$modelling <- c(capture_modelling, vapply(readers, `[[`, "", "package"))
  Map(capture_watch, names(readers), readers, list(state))
  for (name in c("q", "quit")) capture_replace(name, "base", capture_quit)
  options(device = function(...) grDevices::pdf(NULL))
  started <- Sys.time()
  error <- tryCatch(
    withRestarts(capture_run(path, state), capture_quit = function(status) {
      if (status != 0) sprintf("The script quit with status %s.", status)
    }),
    error = function(condition) {
      call <- conditionCall(condition)
      named <- is.call(call) && is.name(call[[1]]) && !as.character(call[[1]]) %in% c("eval", "withCallingHandlers")
      paste0(if (named) sprintf("in %s(): ", as.character(call[[1]])), conditionMessage(condition))
    }
  )
  grDevices::graphics.off()
  closeAllConnections()
  list(
    error = error, line = state$line, seconds = capture_since(started),
    internal = as.list(c(table(state$internal))), others = as.list(state$others)
  )
}

capture_quit <- function(save = "default", status = 0, runLast = TRUE) invokeRestart("capture_quit", status)

capture_since <- function(started) as.numeric(Sys.time() - started, units = "secs")

# As Rscript does: values are printed, and the statements before a syntax error are run.
capture_run <- function(path, state) {
  text <- sub("^\ufeff", "", readLines(path, warn = FALSE), useBytes = TRUE)
  read <- function(n = -1, keep = TRUE) {
    parse(text = text, n = n, srcfile = if (keep) srcfilecopy(basename(path), text) else basename(path), keep.source = keep)
  }
  broken <- tryCatch(is.null(read()), error = identity)
  count <- -1
  if (inherits(broken, "error")) {
    count <- 0
    while (!inherits(try(read(count + 1), silent = TRUE), "try-error")) count <- count + 1
  }
  statements <- if (count != 0) read(count, keep = FALSE)
  places <- if (count != 0) attr(read(count), "srcref")
  state$others <- intersect(capture_other_fitters, capture_called(statements))
  depth <- sys.nframe() + 3L # withVisible() and the two frames of eval()
  capture_as_rscript(path, depth)
  for (i in seq_along(statements)) {
    state$statement <- statements[[i]]
    state$line <- places[[i]][[1]]
    result <- withVisible(eval(statements[[i]], globalenv()))
    if (result$visible) eval(quote(base::print(x)), list(x = result$value), globalenv())
  }
  state$line <- NULL
  if (inherits(broken, "error")) conditionMessage(broken)
}

# Scripts ask these whether they are being run by Rscript, and where they are. `depth` is that of a statement.
capture_as_rscript <- function(path, depth) {
  force(depth)
  .AutoloadEnv$sys.nframe <- function() if (sys.nframe() == depth + 1L) 0L else sys.nframe() - 1L
  .AutoloadEnv$commandArgs <- function(trailingOnly = FALSE) if (trailingOnly) character(0) else c("R", paste0("--file=", path))
}

# A user could take these fits to be migrated too, so a note names them.
capture_other_fitters <- c("nlme", "gnls", "lmer", "glmer", "mmrm", "polr", "clm2", "clmm2", "blrm", "vglm", "geeglm", "gamm")

capture_called <- function(code) {
  if (!(is.call(code) || is.expression(code)) || !any(capture_other_fitters %in% all.names(code))) {
    return(NULL)
  }
  c(if (is.call(code)) utils::tail(all.names(code[[1]]), 1), unlist(lapply(code, capture_called)))
}

capture_watch <- function(name, reader, state) {
  force(name)
  force(state)
  install <- function(...) {
    begin <- function(frame) capture_begin(name, reader, state, frame)
    capture_replace(reader$fitter, reader$package, capture_instrumented(reader, begin))
  }
  if (isNamespaceLoaded(reader$package)) install()
  setHook(packageEvent(reader$package, "onLoad"), install)
}

# The fitter keeps its own frame, so match.call() and parent.frame() give what they always did.
capture_instrumented <- function(reader, begin) {
  fitter <- get(reader$fitter, asNamespace(reader$package))
  kept <- as.call(c(quote(list), lapply(setNames(nm = as.character(reader$keep)), as.name)))
  body(fitter) <- bquote({
    .capture <- .(begin)(environment())
    on.exit(.capture$end(returnValue()), add = TRUE)
    withCallingHandlers(
      {
        .kept <- .(kept)
        .(capture_keep_exits(body(fitter)))
      },
      error = .capture$failed
    )
  })
  fitter
}

# The frame that a call of the fitter leaves behind.
capture_frame_of <- function(reader, call, env) {
  found <- NULL
  call[[1]] <- capture_instrumented(reader, function(frame) {
    found <<- frame
    list(end = identity, failed = identity)
  })
  suppressWarnings(eval(call, env))
  found
}

# A plain on.exit() in the fitter would remove ours.
capture_keep_exits <- function(code) {
  if (!is.call(code) || !"on.exit" %in% all.names(code)) {
    return(code)
  }
  if (identical(code[[1]], quote(on.exit))) {
    return(if (length(code) > 1) call("on.exit", code[[2]], add = TRUE))
  }
  as.call(lapply(code, capture_keep_exits))
}

# Replaces a function wherever R keeps a copy of it.
capture_replace <- function(name, package, new) {
  home <- asNamespace(package)
  old <- home[[name]]
  imports <- lapply(setdiff(loadedNamespaces(), "base"), function(each) parent.env(asNamespace(each)))
  for (place in c(home, home$.__S3MethodsTable__., imports, lapply(seq_along(search()), as.environment))) {
    if (identical(place[[name]], old)) {
      get("unlockBinding", baseenv())(name, place)
      assign(name, new, place)
    }
  }
}

capture_begin <- function(name, reader, state, frame) {
  origin <- if (state$watching) capture_origin(reader, frame, state$modelling)
  if (!is.null(origin$inside)) state$internal <- c(state$internal, origin$inside)
  if (is.null(origin$call)) {
    return(list(end = function(fit) NULL, failed = function(condition) NULL))
  }
  if (state$count >= state$most_fits) {
    stop("the script makes more than ", state$most_fits, " fits, the limit; shorten its loops", call. = FALSE)
  }
  error <- NULL
  started <- Sys.time()
  end <- function(fit) {
    about <- list(
      seconds = capture_since(started), line = state$line, error = if (is.null(fit)) error,
      name = capture_assigned(state$statement)
    )
    # Reading evaluates the formula's terms again, which must leave no trace in the script.
    seed <- globalenv()$.Random.seed
    state$watching <- FALSE
    record <- capture_record(name, origin$call, reader$read(frame, fit), about)
    state$watching <- TRUE
    if (!is.null(seed)) assign(".Random.seed", seed, globalenv())
    if (!is.null(record)) {
      state$count <- state$count + 1
      file <- file.path(state$folder, sprintf("%.6f-%d-%06d", as.numeric(Sys.time()), Sys.getpid(), state$count))
      writeBin(pack_value(record), file)
      file.rename(file, paste0(file, ".fit"))
    }
  }
  list(end = end, failed = function(condition) error <<- gsub("\\s+", " ", conditionMessage(condition)))
}

capture_record <- function(name, call, reading, about) {
  model <- tryCatch(suppressMessages(suppressWarnings(reading)), error = function(condition) {
    list(unsupported = conditionMessage(condition))
  })
  if (is.null(model) && is.null(about$error)) {
    return(NULL)
  }
  call[[1]] <- as.name(name)
  # do.call() puts whole tables into a call.
  shown <- lapply(call, function(part) {
    if (is.language(part) || length(deparse(part, nlines = 3)) < 3) part else as.name(sprintf("<%s>", class(part)[1]))
  })
  data <- call[["data"]]
  if (is.null(data) && length(call) > 1 && is.name(call[[2]])) data <- call[[2]]
  table <- if (is.language(data)) all.vars(data)[1]
  c(list(call = as.call(shown), fitter = name, table = table), about, model)
}

# Packages whose own fits are steps of another method.
capture_modelling <- c("nlme", "MASS", "mgcv", "mostbridge")

# The user's `call` that led to the fitter's frame, or the function of a modelling package that it is `inside`.
capture_origin <- function(reader, frame, modelling) {
  frames <- sys.frames()
  parents <- sys.parents()
  passing <- mget(as.character(reader$via), asNamespace(reader$package))
  at <- outermost <- Position(function(each) identical(each, frame), frames)
  # do.call() can name any frame as the caller, as simulate.lme() names the user's.
  caller_of <- function(at) {
    below <- at - 1 - exists(".Generic", frames[[at]], inherits = FALSE)
    parents[if (below > 0 && identical(sys.function(below), do.call)) below else at]
  }
  while (caller_of(at) > 0 && caller_of(at) < at) {
    at <- caller_of(at)
    package <- environmentName(topenv(frames[[at]], NULL))
    if (any(vapply(passing, identical, NA, sys.function(at)))) {
      outermost <- at
    } else if (package %in% modelling) {
      head <- sys.call(at)[[1]]
      return(list(inside = if (is.function(head)) package else deparse(head)[1]))
    } else if (package != "base") {
      break
    }
  }
  caller <- if (parents[outermost] > 0) frames[[parents[outermost]]] else globalenv()
  call <- tryCatch(match.call(sys.function(outermost), sys.call(outermost), envir = caller), error = function(condition) {
    sys.call(outermost)
  })
  list(call = call)
}

# The name that a statement such as `fit <- ...` assigns to.
capture_assigned <- function(statement) {
  while (is.call(statement) && identical(statement[[1]], quote(`(`))) statement <- statement[[2]]
  assigns <- is.call(statement) && is.name(statement[[1]]) && as.character(statement[[1]]) %in% c("<-", "=", "<<-")
  if (assigns && is.name(statement[[2]])) as.character(statement[[2]])
}

# The record of a fit that saveRDS() wrote. Most fits do not hold their table: it is `data`, or is looked up by name.
capture_saved <- function(path, data = NULL) {
  fit <- readRDS(path)
  if (is.character(data)) data <- readRDS(data)
  if (inherits(data, "captureLive")) data <- data$data
  if (inherits(fit, "captureLive")) {
    if (is.null(data)) data <- fit$data
    fit <- fit$fit
  }
  readers <- capture_readers()
  name <- class(fit)[1]
  if (!name %in% names(readers) || is.null(readers[[name]]$restore)) {
    return(list(unknown = name, known = I(names(Filter(function(reader) !is.null(reader$restore), readers)))))
  }
  reader <- readers[[name]]
  if (!is.null(data) && !is.data.frame(data)) stop("the data are not a data frame", call. = FALSE)
  home <- asNamespace(reader$package)
  if (is.null(data) && is.data.frame(fit[["data"]])) data <- fit[["data"]]
  if (is.null(data) && is.name(fit$call$data)) {
    label <- as.character(fit$call$data)
    data <- get0(label, environment(formula(fit)), ifnotfound = get0(label, getNamespaceInfo(home, "lazydata"), inherits = FALSE))
    if (!is.data.frame(data)) data <- NULL
  }
  frame <- reader$restore(fit, data)
  if (is.null(frame)) {
    return(list(needs_data = TRUE, table = fit$call$data))
  }
  capture_record(name, fit$call, reader$read(frame, fit), list())
}
