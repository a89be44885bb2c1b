#' @keywords internal
#' @import nlme
#' @import stats
#' @importFrom splines bs ns
"_PACKAGE"
