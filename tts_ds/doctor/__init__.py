"""The `doctor` command, which checks a run and estimates its cost before it starts. See docs/reference/doctor.md."""
