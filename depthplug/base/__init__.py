"""What every layer stands on: errors, whole-or-nothing writes, records and progress."""
