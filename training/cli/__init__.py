"""Commands that join `crack-twin` through entry points. Each imports its heavy parts only when run."""
