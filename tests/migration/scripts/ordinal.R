suppressMessages(library(rms))
set.seed(1)
n <- 160
d <- data.frame(id = rep(1:40, each = 4), x = round(runif(n, 1, 9), 2), tx = sample(c("b", "A", "c"), n, TRUE))
d$w <- sample(1:3, n, TRUE)
d$score <- round(0.3 * d$x + (d$tx == "c") + rnorm(40)[d$id] + rlogis(n), 1)
d$y <- findInterval(d$score, c(0.5, 2, 3.5))
d$grade <- factor(c("none", "mild", "bad", "worst")[d$y + 1], c("none", "mild", "bad", "worst"))
d$z <- replace(round(rnorm(n), 2), c(3, 50, 51, 90), NA)
knots <- 4

plain <- orm(y ~ x * tx, data = d)
spline <- orm(score ~ rcs(x, knots) + z, data = d, family = "probit", subset = id > 3)
rms_terms <- lrm(grade ~ pol(x, 2) + tx + pol(x, 2) %ia% tx, data = d)
binary <- lrm(y > 1 ~ x + offset(z / 2), data = d, weights = w, normwt = TRUE)
no_table <- with(d, lrm(y ~ x))
no_terms <- orm(y ~ 1, data = d)
gumbel <- orm(y ~ x, data = d, family = "cloglog")
generalised <- Gls(score ~ rcs(x, 3) * tx + z, data = d, correlation = nlme::corCompSymm(form = ~ 1 | id))
design_only <- lrm(y ~ x, data = d, method = "model.matrix")
penalised <- lrm(y ~ x + tx, data = d, penalty = 2)

library(ordinal)
cumulative <- clm(grade ~ log(x) + tx, data = d, weights = w, link = "cloglog", contrasts = list(tx = "contr.sum"))
subsetted <- clm(grade ~ poly(x, 2) + z, data = d, subset = tx != "A")
nominal <- clm(grade ~ x, nominal = ~tx, data = d)
scaled <- clm(grade ~ x, scale = ~tx, data = d)
laplace <- clmm(grade ~ x + (1 | id), data = d)
quadrature <- update(laplace, nAGQ = 7, link = "probit")
slopes <- clmm(grade ~ x + (0 + x | id), data = d, Hess = FALSE, control = list(eval.max = 3))

for (name in c("d", "spline", "binary", "generalised", "cumulative", "nominal", "quadrature")) {
  saveRDS(get(name), paste0(name, ".rds"))
}
