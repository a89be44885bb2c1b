# Values as the bytes that cross to Python and back. bridge/wire.py describes them.

wire_kinds <- c("NULL", "double", "integer", "logical", "character", "list", "symbol", "call", "formula")
wire_attributes <- c("names", "dim", "levels", "row.names", "class")
wire_classes <- c("ordered", "factor", "data.frame", "AsIs")
wire_flags <- c(1, 2, 4, 8, 16)
wire_missing <- as.raw(255)

# Code goes as its text. Of the attributes, only those that Python reads are kept.
pack_value <- function(value) {
  layout <- numbers <- texts <- list()
  add <- function(x) {
    if (is.language(x)) {
      x <- deparse(x, width.cutoff = 500L)
      if (length(x) > 1) x <- paste(trimws(x), collapse = " ")
    }
    type <- typeof(x)
    kind <- match(if (type == "pairlist") "list" else type, wire_kinds)
    if (is.na(kind)) stop("a value of type '", type, "' cannot be sent to Python", call. = FALSE)
    present <- NULL
    if (!is.null(attributes(x))) {
      class <- wire_classes[match(wire_classes, oldClass(x), 0L) > 0L]
      x <- unclass(x)
      kept <- list(if (is.null(dim(x))) names(x), dim(x), if (any(class == "factor")) attr(x, "levels"), NULL, class)
      present <- seq_along(kept)[c(!is.null(kept[[1]]), !is.null(kept[[2]]), !is.null(kept[[3]]), FALSE, length(class) > 0)]
    }
    layout[[length(layout) + 1L]] <<- c(kind - 1, length(x), sum(wire_flags[present]))
    if (is.list(x)) {
      for (i in seq_along(x)) add(x[[i]])
    } else if (type == "character") {
      texts[[length(texts) + 1L]] <<- x
    } else if (length(x)) {
      numbers[[length(numbers) + 1L]] <<- x
    }
    for (i in present) add(unname(kept[[i]]))
  }
  add(value)
  layout <- unlist(layout)
  numbers <- as.double(unlist(numbers, use.names = FALSE))
  texts <- iconv(enc2utf8(as.character(unlist(texts, use.names = FALSE))), "UTF-8", "UTF-8", sub = "byte")
  texts[is.na(texts)] <- rawToChar(wire_missing)
  header <- c(length(layout), length(numbers), length(texts))
  c(writeBin(c(header, layout, numbers), raw()), writeBin(texts, raw(), useBytes = TRUE))
}

unpack_value <- function(bytes) {
  header <- readBin(bytes, "double", 3)
  numbers <- readBin(bytes, "double", 3 + header[1] + header[2])
  texts <- readBin(bytes[seq.int(to = length(bytes), length.out = length(bytes) - 8 * length(numbers))], "", header[3])
  Encoding(texts) <- "UTF-8"
  texts[!validUTF8(texts)] <- NA
  node <- text <- 0
  number <- 3 + header[1]
  take <- function() {
    node <<- node + 3
    kind <- wire_kinds[[numbers[[node + 1]] + 1]]
    size <- numbers[[node + 2]]
    flags <- numbers[[node + 3]]
    x <- switch(kind,
      "NULL" = NULL,
      character = ,
      symbol = texts[(text <<- text + size) - size + seq_len(size)],
      list = ,
      call = ,
      formula = lapply(seq_len(size), function(i) take()),
      as.vector(numbers[(number <<- number + size) - size + seq_len(size)], kind)
    )
    if (flags) for (name in wire_attributes[bitwAnd(flags, wire_flags) > 0]) attr(x, name) <- take()
    # Evaluating a call to `~` evaluates neither side.
    switch(kind, symbol = as.name(x), call = as.call(x), formula = eval(as.call(x), globalenv()), x)
  }
  take()
}
