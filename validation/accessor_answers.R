# Fits a model to `d` and evaluates each question about it. Every answer is flattened to numbers, by column.
accessor_answers <- function(d, model, questions) {
  scope <- new.env(parent = asNamespace("nlme"))
  # nlme and lme4 look for the data again, from frames of their own.
  assign("d", d, envir = globalenv())
  on.exit(rm("d", envir = globalenv()))
  scope$tight <- list(maxIter = 200, msMaxIter = 500, msMaxEval = 2000, niterEM = 100)
  scope$emmeans <- function(...) suppressMessages(emmeans::emmeans(..., data = d))
  scope$means <- function(grid) summary(grid, infer = TRUE)[c("emmean", "SE", "df", "lower.CL", "upper.CL")]
  scope$contrasts <- function(grid, ...) {
    table <- summary(emmeans::contrast(grid, ...), infer = TRUE)
    table[c("estimate", "SE", "df", "p.value", "lower.CL", "upper.CL")]
  }
  scope$fit <- eval(parse(text = model), scope)
  lapply(questions, function(question) I(as.numeric(as.matrix(eval(parse(text = question), scope)))))
}
invisible(NULL)
