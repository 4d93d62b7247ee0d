"""The command line. A command imports the libraries only as it runs, so that `--help` is quick."""
