"""Programs that each run one trial in a fresh process and print its figures as JSON."""
