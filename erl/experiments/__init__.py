"""Many runs: ablations, their statistics, and reports."""
