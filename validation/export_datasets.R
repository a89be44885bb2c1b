# Writes nlme's public data into most_bridge/datasets/. Run from the repository's root:
#   Rscript validation/export_datasets.R
sets <- c("Orthodont", "Ovary", "Milk", "BodyWeight", "Wheat2", "Oats", "Machines", "Pixel", "Dialyzer", "Oxboys", "Assay")
folder <- file.path("most_bridge", "datasets")

# The shortest text that reads back as the same double.
exact <- function(x) ifelse(as.numeric(sprintf("%.15g", x)) == x, sprintf("%.15g", x), sprintf("%.17g", x))

levels_by_set <- list()
for (name in sets) {
  data <- as.data.frame(getExportedValue("nlme", name))
  for (column in names(data)) {
    x <- data[[column]]
    if (is.factor(x)) {
      levels_by_set[[length(levels_by_set) + 1]] <- data.frame(data = name, column = column, level = levels(x))
    } else {
      data[[column]] <- exact(x)
    }
  }
  write.csv(data, file.path(folder, paste0(name, ".csv")), row.names = FALSE, quote = FALSE)
}
write.csv(do.call(rbind, levels_by_set), file.path(folder, "levels.csv"), row.names = FALSE, quote = FALSE)
