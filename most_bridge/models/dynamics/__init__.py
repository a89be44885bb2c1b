"""`dynamics`: each subject's own continuous-time process."""
