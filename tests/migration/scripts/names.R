library(nlme)
awkward <- c("say \"hi\"", "back`tick\\", "two\nlines\r\n", "<b>&amp;</b>", "\u0434\u043e\u0437\u0430 \u6cbb\u7597", "=1+1", "NA", " pad, ded ")
d <- data.frame(y = Orthodont$distance[1:96] + 1 / 3, id = rep(1:24, each = 4), time = c(1e-12, 0.1, 1e12 + 0.5, 1 / 3))
d$arm <- factor(rep(awkward, each = 12), awkward)
d$site <- rep(c("", "x"), 48)
d[["\u0432\u043e\u0437\u0440\u0430\u0441\u0442"]] <- Orthodont$age[1:96]
`def """` <- gls(
  as.formula("y ~ arm + \u0432\u043e\u0437\u0440\u0430\u0441\u0442 + log(time)"), d, corCompSymm(form = ~ 1 | id),
  varIdent(form = ~ 1 | arm, fixed = setNames(2, awkward[3]))
)
blank <- gls(y ~ site, d)

d$grade <- cut(d$y, c(0, 22, 25, 99), awkward[c(3, 1, 5)], ordered_result = TRUE)
d[["dose \"mg\"\n`<i>`"]] <- sin(1:96)
d[["my arm"]] <- factor(awkward[1:4])
class <- ordinal::clm(grade ~ `dose "mg"\n\`<i>\`` + `my arm`, data = d)
