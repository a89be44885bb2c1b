# Writes R's answers for tests/formula/. Run from the repository's root:
#   LANG=C.UTF-8 Rscript validation/formula_goldens.R
# A matrix is stored as its names, its `assign`, and a weighted sum of each column, whose weights differ by row.
suppressPackageStartupMessages({ library(splines); library(rms) })
folder <- file.path("tests", "formula", "goldens")
dir.create(folder, showWarnings = FALSE)
icuSetCollate(locale = "en_US")
set.seed(1)

write_golden <- function(rows, name) {
  header <- sprintf("# format 1; R %s; rms %s; written by validation/formula_goldens.R", getRversion(), packageVersion("rms"))
  writeLines(c(header, rows), file.path(folder, name), useBytes = TRUE)
}
digits <- function(x) paste(sprintf("%.11g", x), collapse = " ")
fields <- function(...) paste(..., sep = "\t")
sums <- function(X) digits(zapsmall(drop(sin(seq_len(nrow(X))) %*% X), 14))

n <- 48
table <- data.frame(
  y = round(rnorm(n), 2), x = round(runif(n, 1, 9), 2), z = round(rnorm(n), 2), k = sample(rep(c(1L, 2L, 4L, 10L), 12)),
  a = rep(c("Placebo", "active", "high dose"), 16), b = rep(c("u", "v"), each = 24),
  g = sample(rep(c("west", "east", "north"), 16)), o = sample(rep(c("low", "mid", "high"), 16)),
  l = sample(rep(c(TRUE, FALSE), 24)), x.dot = round(runif(n, 1, 3), 2), `dose (mg)` = sample(n), check.names = FALSE
)
write.csv(table, file.path(folder, "table.csv"), row.names = FALSE, quote = FALSE)
table$g <- factor(table$g, c("west", "east", "north"))
table$o <- ordered(table$o, c("low", "mid", "high"))
# Rows to predict: some beyond the range of the fit, and not every level.
new <- transform(table[c(1, 4, 7, 11, 20), ], x = c(0.5, 3, 5.5, 8, 11), check.names = FALSE)
names(new) <- names(table)

operators <- c(" + ", " * ", ":", "/", " %in% ", " - ")
algebra <- c()
for (names in list(c("a", "b", "x"), c("x", "b", "l"), c("b", "z", "b"))) for (p in operators) for (q in operators) {
  algebra <- c(algebra, paste0(names[1], p, names[2], q, names[3]), paste0(names[1], p, "(", names[2], q, names[3], ")"))
}
for (kept in 1:127) {
  terms <- c("b:x", "l", "b:l:x", "x", "l:b", "b", "x:l")[bitwAnd(kept, 2^(0:6)) > 0]
  algebra <- c(algebra, paste(terms, collapse = " + "))
}
algebra <- c(algebra, paste(algebra[seq(1, length(algebra), 2)], "- 1"))
chosen <- readLines(file.path("tests", "formula", "formulas.txt"), encoding = "UTF-8")

describe <- function(rhs) {
  frame <- model.frame(as.formula(paste("y ~", rhs)), table, drop.unused.levels = TRUE)
  terms <- attr(frame, "terms")
  X <- suppressWarnings(model.matrix(terms, frame))
  offset <- model.offset(frame)
  fields(rhs, paste(colnames(X), collapse = ";"), digits(attr(X, "assign")), sums(cbind(X, offset)))
}
write_golden(vapply(unique(c(algebra, chosen)), describe, ""), "matrices.tsv")

predicted <- function(rhs) {
  frame <- model.frame(as.formula(paste("~", rhs)), table)
  terms <- attr(frame, "terms")
  fields(rhs, sums(model.matrix(terms, suppressWarnings(model.frame(terms, new, xlev = .getXlevels(terms, frame))))))
}
write_golden(vapply(c(
  "poly(x, 3) * a", "ns(x, 4)", "ns(x, knots = c(3, 6), intercept = TRUE)", "bs(x, 5)", "bs(x, df = 4, degree = 2):b",
  "bs(x, degree = 1, knots = 4)", "scale(x) + o", "factor(k) + g", "rcs(x, c(2, 4, 6, 8))", "rcs(x, 4)", "ns(log(x), 2) + l"
), predicted, ""), "predictions.tsv")

contrasted <- function(name, rhs) {
  X <- model.matrix(as.formula(paste("~", rhs)), table, contrasts.arg = list(a = name, o = name, l = name))
  fields(name, rhs, paste(colnames(X), collapse = ";"), sums(X))
}
cases <- expand.grid(paste0("contr.", c("treatment", "sum", "helmert", "poly", "SAS")), c("a * o + l", "0 + l + a/x + o"),
                     stringsAsFactors = FALSE)
write_golden(mapply(contrasted, cases[[1]], cases[[2]]), "contrasts.tsv")

# rms's knots on samples that are small, coarse, or piled up at an end or in the middle. None where rms gives up.
knots <- function(case) {
  size <- sample(c(6:30, sample(30:400, 30)), 1)
  top <- sample(c(5:15, 30), 1)
  x <- sample(top, size, TRUE)
  for (pile in c(0, top + 1, top %/% 2)) if (runif(1) < 0.35) x <- c(x, rep(pile, ceiling(size * rexp(1)^2 / 2)))
  count <- sample(3:7, 1)
  capture.output(found <- tryCatch(suppressWarnings(attr(rcs(x, count), "parms")), error = function(e) NULL))
  fields(count, digits(sort(unique(x))), digits(base::table(x)), digits(found))
}
write_golden(vapply(1:250, knots, ""), "knots.tsv")

expressions <- c(
  "a+b*c", "-a^2", "(-a)^-b", "a^b^c", "!a==b&c|d", "a%in%b:c", "a%%2+a%/%2", "x/ 2", "1:3", "2**3", "- 1+x", "a<=b", "a< -1",
  "f(x,k=2,'q'=\"s\")", "f(`a b`=1)", "`a b`+`ok`+`if`+`2x`+`_x`+.x+x_1.a", "splines::ns(x,df=3)", "c(1L,TRUE,NULL,NA,Inf,T)",
  "c(100000,123456,1e5L,1e-4,0.00012,1e15,1e-15,.5,5.,1e3,0.1234567890123456789,1234567.125,1e100,123456789012345678)",
  "'a\\'b\"c\\n\\\\'", "`a\\`b`", "'\\u00e9'", "'\\x41\\101'", "größe+年齢", "y~x|g/h", "~x", "f(form=~t|id)", "a&&b||c"
)
write_golden(fields(expressions, vapply(expressions, function(e) deparse1(str2lang(e), backtick = TRUE, control = "niceNames"), "")), "deparse.tsv")

updates <- expand.grid(
  c("y ~ a * b", "y ~ 0 + x + offset(z)", "log(y) ~ b/a", "y ~ 1", "~ a + x"),
  c(". ~ . + x", "~ . - a:b", "w ~ . * z", ". ~ .^2", ". ~ . - 1", ". ~ . + 1", ". ~ 1", ". ~ z + .", ". ~ z:. - x"),
  stringsAsFactors = FALSE
)
updates <- rbind(updates[!(startsWith(updates[[1]], "~") & startsWith(updates[[2]], ".")), ], c("y + 1 ~ a", "sqrt(.) * . ~ ."))
# R turns 1 * z into no term at all, which the library refuses.
updates <- updates[!(updates[[1]] == "y ~ 1" & updates[[2]] == "w ~ . * z"), ]
updated <- mapply(function(old, change) deparse1(update(as.formula(old), as.formula(change))), updates[[1]], updates[[2]])
write_golden(fields(updates[[1]], updates[[2]], updated), "updates.tsv")

write_golden(sort(c(
  "Placebo", "active", "a", "A", "b", "B", "ab", "aB", "Ab", "a b", "a-c", "a_b", "a.b", "a1", "a10", "a2", "<5", ">5", "5-10",
  "10+", "(none)", "é", "e", "f", "Éa", "eb", "Zürich", "Zug", "ß", "ss", "st", "øl", "pa", "α", "Б", "a/b", "a+b", "≥65"
)), "sorted.tsv")
