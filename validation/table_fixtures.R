# Writes the R files that tests/tables/ reads. Run from the repository's root:
#   Rscript validation/table_fixtures.R
folder <- file.path("tests", "tables", "files")
visits <- data.frame(
  id = c(1L, 1L, NA), y = c(1.5, NA, 3), site = c("Z\u00fcrich", NA, "Bern"), done = c(TRUE, NA, FALSE),
  tx = factor(c("b", "a", NA), c("b", "a")), grade = ordered(c(10, 2, 1)), day = as.Date(c("1970-01-03", NA, "1970-01-11")),
  moment = as.POSIXct(c(43200, NA, 86400), tz = "UTC"), gap = as.difftime(c(1, NA, 2), units = "weeks")
)
saveRDS(structure(visits, class = c("tbl_df", "tbl", "data.frame")), file.path(folder, "visits.rds"))
saveRDS(nlme::groupedData(y ~ t | id, data.frame(id = c("p", "p", "q", "q"), t = c(1, 2, 1, 2), y = c(4, 3, 2, 1))),
        file.path(folder, "grouped.rds"))
saveRDS(list(1, "a"), file.path(folder, "list.rds"))
