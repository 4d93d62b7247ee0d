"""What many runs show: statistics, tables, figures and pages."""
