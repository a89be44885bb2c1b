"""Subject-wise continuous-time dynamics: the filter, each subject's mode, and the two ways of pooling subjects."""
